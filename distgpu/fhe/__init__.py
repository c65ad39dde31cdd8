"""Compression of TFHE ciphertext lists across ranks, bit for bit as tfhe-rs 1.7 does it on a CPU.

The client (`SecretKey`) is unaudited and not constant-time.
"""

from distgpu.fhe._ciphertext import Ciphertext, Item
from distgpu.fhe._compress import compress, compress_blocks
from distgpu.fhe._container import holdings
from distgpu.fhe._decompress import decompress, decompress_blocks
from distgpu.fhe._item_files import load_items, save_items
from distgpu.fhe._keys import CompressionKey, DecompressionKey, broadcast_key
from distgpu.fhe._list import CompressedList
from distgpu.fhe._parameters import DEFAULT, DEFAULT_GAUSSIAN, DEFAULT_MULTIBIT, Parameters
from distgpu.fhe._rotation import Rotation
from distgpu.fhe._secret import SecretKey, encode

__all__ = [
    "DEFAULT",
    "DEFAULT_GAUSSIAN",
    "DEFAULT_MULTIBIT",
    "Ciphertext",
    "CompressedList",
    "CompressionKey",
    "DecompressionKey",
    "Item",
    "Parameters",
    "SecretKey",
    "broadcast_key",
    "compress",
    "compress_blocks",
    "decompress",
    "decompress_blocks",
    "load_items",
    "save_items",
]
