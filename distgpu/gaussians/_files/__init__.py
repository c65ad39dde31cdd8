"""Scene files. Each rank reads and writes only its own rows, a bounded piece at a time."""

from distgpu.gaussians._files._checkpoint import read_checkpoint, write_checkpoint
from distgpu.gaussians._files._origin import Origin, as_point
from distgpu.gaussians._files._read import read_scene
from distgpu.gaussians._files._write import Losses, base_colours, check_output, write_scene
