"""The results of a user's function for made-up inputs, which show changes that its source does not.

Such a change may be to a dict, an array, a file or an environment variable that the function reads.
"""

import base64
import functools
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ..._core import times
from ..._core.arrays import Array
from ..._core.digests import digest, digest_number
from ..._core.function_lookup import UserFunction, find_function, refuse_old_code
from ..features import GRID, Feature

_Range = tuple[float, float]
#: The usual values of a field, by its units. A function may refuse any others.
_USUAL: Mapping[str, _Range] = {
    "K": (230, 315),
    "degC": (-40, 40),
    "Pa": (50_000, 105_000),
    "hPa": (500, 1050),
    "%": (0, 100),
    "degrees_north": (-90, 90),
    "degrees_east": (0, 180),
    **dict.fromkeys(("m s-1", "m s**-1", "m/s"), (0, 40)),
    **dict.fromkeys(("kg kg-1", "kg kg**-1", "kg/kg"), (0, 0.02)),
}
_COMMON: tuple[_Range, ...] = ((0, 0.05), (0, 1), (-50, 50), (200, 330), (0, 1200))
#: A sample is in parts: usual values, each common range, whole numbers, and all magnitudes along with NaN.
_PARTS = len(_COMMON) + 3
_STEPS, _POINTS = 6 * _PARTS, 16 * _PARTS
#: Made-up dates lie in the 25 years from 2000 on.
_FIRST_DAY, _DAYS = 10_957, 9131
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29)
#: Processors differ in the last bits of functions such as exp. This is about ten of float32's last bit.
_TOLERANCE = 1e-6


def one_point(given: Feature | xr.Variable) -> xr.Variable:
    """Return a stand-in for an input, of length 1 along each dimension. That of a feature holds a 1."""
    if isinstance(given, xr.Variable):
        return given[(slice(1),) * given.ndim].to_base_variable().copy()
    return xr.Variable(given.dims, np.ones((1,) * len(given.dims), given.dtype), dict(given.attrs))


def usual_range(point: xr.Variable) -> _Range:
    return _USUAL.get(str(point.attrs.get("units")), (0, 1))


@dataclass(frozen=True, eq=False)
class FunctionSample:
    function: str
    points: Mapping[str, xr.Variable]  # by argument, from `one_point`
    kwargs: Mapping[str, object]
    results: Array  # float32, with a row for each part; NaN where the function raised

    @classmethod
    def take(
        cls, name: str, points: Mapping[str, xr.Variable], kwargs: Mapping[str, object]
    ) -> "FunctionSample":
        """Run the function on made-up inputs. Raises ConfigError if its modules run old code."""
        blank = cls(name, points, kwargs, np.empty(0))
        sample = replace(blank, results=blank._results_of(find_function(name)))
        refuse_old_code(name, sample.fits)
        return sample

    @cached_property
    def key(self) -> str:
        """A digest of the call, under which a build keeps the results."""
        inputs = {
            name: [given.dims, str(given.attrs.get("units")), digest(given.values)]
            for name, given in self._inputs().items()
        }
        return digest(self.function, self.kwargs, inputs)

    @cached_property
    def checksum(self) -> int:
        return digest_number(self.results)

    def as_text(self) -> str:
        return base64.b64encode(zlib.compress(self.results.astype("<f4").tobytes())).decode()

    def fits(self, function: UserFunction) -> bool:
        """Tell whether a function gives these results, but for rounding."""
        return self._are_near(self._results_of(function), self.results, function)

    def fits_text(self, text: str) -> bool:
        """Tell whether results from `as_text` are these, but for rounding."""
        try:
            recorded = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<f4")
            recorded = recorded.reshape(self.results.shape)
        except (ValueError, zlib.error):
            return False
        return self._are_near(self.results, recorded, find_function(self.function))

    def _are_near(self, present: Array, earlier: Array, function: UserFunction) -> bool:
        """Compare `present`, the results that `function` gives now, with `earlier` ones."""
        if np.array_equal(present, earlier, equal_nan=True):
            return True
        # Near zero, the error of a result is that of the larger numbers which cancelled in it.
        sizes = np.where(np.isfinite(present), abs(present), 0).astype(float)
        slack = _TOLERANCE * np.median(sizes, axis=1, keepdims=True)
        with np.errstate(all="ignore"):
            is_near = np.isclose(earlier, present, _TOLERANCE, slack, equal_nan=True)
            # A function may magnify rounding. Inputs that differ in their last bits show by how much, and
            # where that is a thousandfold the results say nothing.
            for share in (-0.5, -0.2, 0.2, 0.5):
                nudged = self._results_of(function, 1 + share * _TOLERANCE)
                is_near |= abs(earlier - present) <= abs(nudged - present)
                is_near |= ~np.isclose(nudged, present, 1000 * _TOLERANCE, slack, equal_nan=True)
        return bool(is_near.all())

    @cached_property
    def _sizes(self) -> dict[str, int]:
        """The sizes of the made-up inputs. The parts lie along the first dimension, the grid if it is one."""
        dims = dict.fromkeys(str(dim) for _, point in sorted(self.points.items()) for dim in point.dims)
        others = {dim: 1 if place else _STEPS for place, dim in enumerate(d for d in dims if d != GRID)}
        return {GRID: _POINTS if others else _POINTS * _STEPS, **others} if GRID in dims else others

    def _inputs(self, factor: float = 1) -> dict[str, xr.Variable]:
        points = enumerate(sorted(self.points.items()))
        return {name: _made_up(point, self._sizes, place, factor) for place, (name, point) in points}

    def _results_of(self, function: UserFunction, factor: float = 1) -> Array:
        """Run the function on all the made-up inputs or, if it raises, on each part of them alone."""
        sizes = self._sizes
        results = self._call(function, self._inputs(factor), sizes)
        if results is None and sizes:
            dim = next(iter(sizes))
            length, inputs = sizes[dim] // _PARTS, self._inputs(factor)
            results = np.full(tuple(sizes.values()), np.nan, np.float32)
            for part in (slice(start, start + length) for start in range(0, sizes[dim], length)):
                cut = {name: each.isel({dim: part}, missing_dims="ignore") for name, each in inputs.items()}
                if (of_part := self._call(function, cut, {**sizes, dim: length})) is not None:
                    results[part] = of_part
        results = np.full(1, np.nan, np.float32) if results is None else results
        # Processors also differ in the sign of NaN and of zero.
        return np.where(np.isnan(results), np.float32("nan"), results + 0).reshape(_PARTS if sizes else 1, -1)

    def _call(
        self, function: UserFunction, inputs: Mapping[str, xr.Variable], sizes: Mapping[str, int]
    ) -> Array | None:
        arguments = {name: xr.DataArray(given.copy(), name=name) for name, given in inputs.items()}
        try:
            with np.errstate(all="ignore"):
                values: Array = function(**arguments, **self.kwargs).transpose(*sizes).values
                return values.astype(np.float32).reshape(tuple(sizes.values()))
        except Exception:
            return None


def _made_up(point: xr.Variable, sizes: Mapping[str, int], place: int, factor: float) -> xr.Variable:
    """Make up values for the input at `place`. Floats are float64, and `factor` scales all but whole ones."""
    if not point.dims:
        return point
    dims = [dim for dim in sizes if dim in point.dims]
    shape = [sizes[dim] for dim in dims]
    count = math.prod(shape)
    if times.is_dates(point.values):
        days = _FIRST_DAY + (_shares(count, place) * _DAYS).astype(np.int64)
        values = times.like(days * times.DAY + np.arange(count) % 24 * (times.DAY // 24), point.values)
    elif times.is_temporal(point.values):
        values = times.like(np.arange(count) % _STEPS * (times.DAY // 8), point.values)
    elif point.dtype.kind in "biuf":
        values = _numbers(count, place, usual_range(point), in_parts=dims[0] == next(iter(sizes)))
        if point.dtype.kind != "f":
            values = np.nan_to_num(values).astype(np.int64).astype(point.dtype)
        elif factor != 1:
            values = np.where(values == np.round(values), values, values * factor)
    else:
        values = np.resize(point.values, count)
    return xr.Variable(dims, values.reshape(shape), point.attrs).transpose(*point.dims)


def _shares(count: int, place: int) -> Array:
    """Spread numbers evenly between 0 and 1, otherwise for each `place`. Every processor gives these bits."""
    return np.arange(1, count + 1) * math.sqrt(_PRIMES[place % len(_PRIMES)]) % 1


@functools.lru_cache(maxsize=64)
def _numbers(count: int, place: int, usual: _Range, in_parts: bool) -> Array:
    if not in_parts:
        return usual[0] + (usual[1] - usual[0]) * _shares(count, place)
    *shares, of_whole, of_wide = _shares(count, place).reshape(_PARTS, -1)
    ranges = zip((usual, *_COMMON), shares, strict=True)
    # These run from 1e-9 to 3e7, and every fourth is negative.
    wide = np.ldexp(1 + of_wide * 55 % 1, (of_wide * 55).astype(int) - 30)
    wide[1::4] *= -1
    wide[0] = np.nan
    return np.concatenate(
        [*(low + (high - low) * each for (low, high), each in ranges), of_whole * 48 // 1, wide]
    )
