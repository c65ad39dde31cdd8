"""Gaussian scenes that are spread over the ranks: MCMC relocation, growth and noise, and scene files."""

from distgpu.gaussians._files._broken import any_in_row, broken_rows
from distgpu.gaussians._files._fields import MAIN_FIELDS, SH0, SH_COUNTS, USUAL_ORDER, sh_rest
from distgpu.gaussians._files._flat import with_three_scales
from distgpu.gaussians._files._origin import Origin
from distgpu.gaussians._files._read import read_scene_or_checkpoint
from distgpu.gaussians._files._sog_members import scene_file
from distgpu.gaussians._files._write import Losses, base_colours, check_output, is_compact
from distgpu.gaussians._gaussians import Gaussians, row_starts
from distgpu.gaussians._grow import grow
from distgpu.gaussians._keep import keep
from distgpu.gaussians._noise import ADD_NOISE, noise_numbers
from distgpu.gaussians._rebalance import rebalance
from distgpu.gaussians._relocate import relocate
from distgpu.gaussians._relocation import relocation
from distgpu.gaussians._scene import Scene

__all__ = ["Gaussians", "relocation"]
