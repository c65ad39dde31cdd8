"""Parameter sets, and the checks that keep every later size and shift in range."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

from distgpu._arguments import integer
from distgpu._errors import BadValue

LARGEST_POLYNOMIAL = 1 << 15
"""Rotations, which are below 2N, then fit 16 bits."""


def power_of_two(name: str, value: Any, low: int, high: int) -> int:
    number = integer(value, name, low, high)
    if number & (number - 1):
        raise BadValue(f"{name} must be a power of two, not {number}")
    return number


def check_moduli(message: Any, carry: Any) -> tuple[int, int]:
    return power_of_two("message_modulus", message, 2, 256), power_of_two("carry_modulus", carry, 1, 256)


def _check_decomposition(prefix: str, base_log: int, level: int, widest: int) -> None:
    if integer(base_log, f"{prefix}_base_log", 1, widest) * integer(level, f"{prefix}_level", 1, 63) > 63:
        raise BadValue(f"{prefix}_base_log times {prefix}_level must be below 64, not {base_log * level}")


@dataclass(frozen=True)
class Storage:
    """How blocks lie in packed GLWEs."""

    kc: int
    Nc: int
    lwe_per_glwe: int
    storage_log_modulus: int

    def __post_init__(self) -> None:
        integer(self.kc, "kc", 1, 64)
        power_of_two("Nc", self.Nc, 1, LARGEST_POLYNOMIAL)
        integer(self.storage_log_modulus, "storage_log_modulus", 1, LARGEST_POLYNOMIAL.bit_length())
        if integer(self.lwe_per_glwe, "lwe_per_glwe", 1, 1 << 64) > self.Nc:
            raise BadValue(f"lwe_per_glwe is {self.lwe_per_glwe}, but a GLWE has only Nc = {self.Nc} bodies")

    @property
    def nc(self) -> int:
        return self.kc * self.Nc

    @property
    def columns(self) -> int:
        """The words of one GLWE before it is packed."""
        return self.nc + self.Nc

    @property
    def pitch(self) -> int:
        """The packed words of a full GLWE."""
        return self.glwe_words(self.lwe_per_glwe)

    def glwe_words(self, bodies: int) -> int:
        return -(-(self.nc + bodies) * self.storage_log_modulus // 64)

    def words(self, blocks: int) -> int:
        full, rest = divmod(blocks, self.lwe_per_glwe)
        return full * self.pitch + (self.glwe_words(rest) if rest else 0)

    def check_rotation(self, N: int) -> None:
        if self.storage_log_modulus > N.bit_length():
            raise BadValue(
                f"storage_log_modulus is {self.storage_log_modulus}, above log2(2N) = {N.bit_length()}"
            )


@dataclass(frozen=True)
class Packing:
    """All that a compression key says of its parameters."""

    n: int
    base_log: int
    level: int
    storage: Storage

    def __post_init__(self) -> None:
        integer(self.n, "the LWE dimension", 1, 1 << 20)
        _check_decomposition("packing_ks", self.base_log, self.level, 62)
        # n = kN, so N is at most the largest power of two in n.
        self.storage.check_rotation(self.n & -self.n)

    @property
    def key_shape(self) -> tuple[int, ...]:
        return self.n, self.level, self.storage.kc + 1, self.storage.Nc


@dataclass(frozen=True, kw_only=True)
class Parameters:
    """A parameter set. What is left out is as in `DEFAULT`. Nothing checks that a set is secure.

    The compute key has `k` polynomials of size `N`, and the storage key `kc` of size `Nc`. Noise is TUniform
    with the given bound, or Gaussian where a standard deviation (a fraction of 2^64) is given.
    """

    message_modulus: int = 4
    carry_modulus: int = 4
    k: int = 1
    N: int = 2048
    kc: int = 4
    Nc: int = 256
    lwe_per_glwe: int = 256
    storage_log_modulus: int = 12
    packing_ks_base_log: int = 4
    packing_ks_level: int = 3
    br_base_log: int = 23
    br_level: int = 1
    grouping_factor: int = 1
    glwe_noise_bound_log2: int = 17
    packing_noise_bound_log2: int = 43
    glwe_noise_std: float | None = None
    packing_noise_std: float | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not field.name.endswith("_std"):
                highest = 61 if field.name.endswith("_log2") else 1 << 62
                object.__setattr__(self, field.name, integer(value, field.name, 0, highest))
            elif isinstance(value, float) and 0 < value < 2**-6:
                object.__setattr__(self, field.name, float(value))
            elif value is not None:
                raise BadValue(f"{field.name} must be None or a float between 0 and 2^-6, not {value!r:.40}")
        check_moduli(self.message_modulus, self.carry_modulus)
        integer(self.k, "k", 1, 16)
        power_of_two("N", self.N, max(16, 2 * self.message_modulus), LARGEST_POLYNOMIAL)
        self._packing.storage.check_rotation(self.N)
        # Wider digits would leave a float64 product no correct bits.
        _check_decomposition("br", self.br_base_log, self.br_level, 30)
        if self._storage.nc % integer(self.grouping_factor, "grouping_factor", 1, 4):
            raise BadValue(f"grouping_factor {self.grouping_factor} does not divide kc * Nc")

    @property
    def n(self) -> int:
        """The LWE dimension: a block has n + 1 words."""
        return self.k * self.N

    @property
    def delta(self) -> int:
        """A block of the digit m has the phase m * delta."""
        return (1 << 63) // (self.message_modulus * self.carry_modulus)

    @property
    def _storage(self) -> Storage:
        return Storage(self.kc, self.Nc, self.lwe_per_glwe, self.storage_log_modulus)

    @property
    def _packing(self) -> Packing:
        return Packing(self.n, self.packing_ks_base_log, self.packing_ks_level, self._storage)

    @property
    def _rotation_key_shape(self) -> tuple[int, ...]:
        group = self.grouping_factor
        patterns = (1 << group,) if group > 1 else ()
        return self.kc * self.Nc // group, *patterns, self.br_level, self.k + 1, self.k + 1, self.N


DEFAULT = Parameters()
DEFAULT_MULTIBIT = replace(DEFAULT, br_base_log=22, grouping_factor=4)
DEFAULT_GAUSSIAN = replace(
    DEFAULT,
    packing_ks_base_log=6,
    packing_ks_level=2,
    glwe_noise_std=2.845267479601915e-15,
    packing_noise_std=1.339775301998614e-07,
)
