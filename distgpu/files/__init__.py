"""A file that all ranks read, or write whole or not at all."""

from distgpu.files._plain_data import check_same_meta, dtype_from_json, dtype_to_json, from_json, meta_to_json
from distgpu.files._replacing import write_file
from distgpu.files._shared_file import Part, SharedFile, check_writable, shared_file
from distgpu.files._shared_source import shared_source
from distgpu.files._source import Source, open_source
from distgpu.files._stored_dtypes import describe, described, map_types, unstorable
from distgpu.files._suffixes import warn_of_name
from distgpu.files._trace import profile
