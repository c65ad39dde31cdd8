"""The `sycl` backend: dpctl's queues and USM memory, with kernels in OpenCL C."""

from distgpu.backends._sycl._arithmetic import DpnpArithmetic
from distgpu.backends._sycl._device import open_device
from distgpu.backends._sycl._discovery import device_count, has_gpu
from distgpu.backends._sycl._interop import DPNP, current_ordinal, from_usm_interface, open_dlpack_device

BACKEND = "sycl"
