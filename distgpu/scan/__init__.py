"""Prefix scans of plain and distributed arrays."""

from distgpu.scan._associative import associative_scan
from distgpu.scan._functions import SCANS, cummax, cummin, cumprod, cumsum, logcumsumexp
from distgpu.scan._kernels import scan_steps
from distgpu.scan._linear import linear_scan, recurrence
from distgpu.scan._linear_gradients import recurrence_gradients
from distgpu.scan._lines import Lines
from distgpu.scan._request import Scan
from distgpu.scan._single_pass import program
from distgpu.scan._tridiagonal import solve_tridiagonal
from distgpu.scan._tuning import gpu_block
