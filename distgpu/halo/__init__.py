"""Grid halos."""

from distgpu.halo._halo import Halo
