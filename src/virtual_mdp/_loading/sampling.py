"""What the samples of some datastores are, and how they are read. It knows nothing of torch.

Samples are numbered by time, then by member, and then by patch. Each category's Reader is narrowed to the
times that the datastores share, and to its points row by row. So all tracks count time alike, and a patch is
a plain rectangle of any step in the pool.
"""

import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import zstandard

from .._core.arrays import Array
from .._core.errors import ConfigError, listing
from .._plan.features import GRID, Category
from .._plan.plan import Plan
from .._reading.batches import MEMBERS
from .._reading.lazy_dataset import filler_of, lazy_variable
from .._reading.reader import Reader
from .batch_reading import BatchReading, Place
from .crops import Crop
from .nested_grids import turned_alike
from .patching import Pair, patching_of
from .pieces import Pieces, cut_into_pieces
from .rasters import Raster
from .sample_arguments import OWN_KEYS, Keys, offsets_by_array
from .scaling import Scaling, scaling_of
from .steps import Step, Track
from .timeline import timeline_of


class Sample(NamedTuple):
    position: int  # in the timeline
    member: int
    corner: Pair
    steps: list[Step]  # of all the arrays that have time


@dataclass(frozen=True, eq=False)
class SampledArray:
    """One category of one datastore."""

    track: str
    plan: Plan
    category: Category
    raster: Raster
    reader: Reader
    offsets: list[int] | None  # None without time
    field_shape: tuple[int, ...]  # in a sample
    scaling: Scaling | None

    @property
    def shape(self) -> tuple[int, ...]:
        """Its shape in a sample."""
        steps = [len(self.offsets)] if self.offsets else []
        return (*steps, len(self.category.features), *self.field_shape)

    @cached_property
    def is_forecast(self) -> bool:
        return self.plan.lead_dim is not None

    def steps(self, position: int, member: int) -> list[Step]:
        own_member = member if MEMBERS in self.category.dims else None
        if not self.offsets:
            return [Step(self.track, None, own_member, 0)]
        if self.is_forecast:
            return [Step(self.track, position, own_member, offset) for offset in self.offsets]
        return [Step(self.track, None, own_member, position + offset) for offset in self.offsets]

    @cached_property
    def constant_fields(self) -> dict[Step, Array]:
        """An array without time is read once, and stands as a step that is always known."""
        if self.offsets:
            return {}
        values = self.reader.read(by_feature=True, dtype=np.float32).swapaxes(-1, -2)
        by_member = values.reshape(-1, *values.shape[-2:])
        return {self.steps(0, member)[0]: fields for member, fields in enumerate(by_member)}


class Sampling:
    def __init__(
        self, plans: Mapping[Keys, Plan], split: str | None, steps: object, patch: object, standardize: bool
    ) -> None:
        self.plans = plans
        offsets = offsets_by_array(steps, _arrays_with_time(plans))
        all_offsets = [offset for own in offsets.values() for offset in own]
        self.timeline = timeline_of(list(plans.values()), split, all_offsets)
        self.rasters = turned_alike({plan.name: Raster.of(plan.grid) for plan in plans.values()})
        self.patching = None if patch is None else patching_of(patch, self.rasters)
        self.arrays: dict[Keys, SampledArray] = {}
        for keys, plan in plans.items():
            self._add_arrays(keys, plan, offsets, standardize)
        self.members = 1 if self.timeline.members is None else len(self.timeline.members)
        self._timed = [array for array in self.arrays.values() if array.offsets]
        self.tracks = {array.track: self._track_of(array) for array in self._timed}
        self.fillers = {name: filler_of(track.variable) for name, track in self.tracks.items()}
        size = self.patching and dict(zip("yx", self.patching.size, strict=True))
        self._arguments = split, nested(offsets), size, standardize

    def _add_arrays(
        self, keys: Keys, plan: Plan, offsets: Mapping[Keys, list[int]], standardize: bool
    ) -> None:
        raster, window = self.rasters[plan.name], self.window(plan, (0, 0))
        selection = {**self.timeline.selection(plan), GRID: raster.order}
        for name, category in plan.categories.items():
            self.arrays[(*keys, name)] = SampledArray(
                track=str(len(self.arrays)),
                plan=plan,
                category=category,
                raster=raster,
                reader=Reader.of(plan, name).narrowed(selection),
                offsets=offsets.get((*keys, name)),
                field_shape=raster.stored[window or ...].shape,
                scaling=scaling_of(plan, category) if standardize else None,
            )

    def _track_of(self, array: SampledArray) -> Track:
        variable, offsets = lazy_variable(array.reader, array.category), array.offsets or []
        steps = range(min(offsets), max(offsets) + 1)
        reach, leads = (range(1), steps) if array.is_forecast else (steps, None)
        return Track(variable, reach, leads, self.members if MEMBERS in array.category.dims else None)

    @cached_property
    def pieces(self) -> dict[str, Pieces]:
        return cut_into_pieces(self.tracks)

    def window(self, plan: Plan, corner: Pair) -> tuple[slice, slice] | None:
        return self.patching.window(plan.name, corner) if self.patching else None

    def sample(self, time_number: int, member: int, corner: Pair) -> Sample:
        position = self.timeline.origins.item(time_number)
        steps = [step for array in self._timed for step in array.steps(position, member)]
        return Sample(position, member, corner, steps)

    def read(self, samples: Sequence[Sample], outputs: Mapping[Keys, Array], reading: BatchReading) -> None:
        """Fill an output for each array, over (sample, *array.shape)."""
        known, places, scalings = dict(reading.known), [], {}
        crops: dict[tuple[str, Pair], Crop | None] = {}
        for keys, array in self.arrays.items():
            known |= array.constant_fields
            scalings[array.track] = array.scaling
            rows_shape = (len(samples), -1, len(array.category.features), math.prod(array.field_shape))
            for sample, rows in zip(samples, outputs[keys].reshape(rows_shape), strict=True):
                # Samples with the same crop share the steps that they have in common.
                crop = array.raster.crop(self.window(array.plan, sample.corner))
                crop = crops.setdefault((array.plan.name, sample.corner), crop)
                places.append(Place(array.steps(sample.position, sample.member), rows, crop))

        def finish(place: Place) -> None:
            if scaling := scalings[place.steps[0].track]:
                scaling.apply(place.out)
            if place.crop:
                place.crop.mark_holes(place.out)

        replace(reading, known=known).fill(places)
        reading.for_each(places, finish)

    def labels(self, samples: Sequence[Sample]) -> dict[Keys, Array]:
        """Return what a batch has beside its data."""
        labels: dict[Keys, Array] = {
            ("time",): self.timeline.nanoseconds[[sample.position for sample in samples]],
            ("patch",): np.array([sample.corner for sample in samples], np.int64),
        }
        if self.timeline.members is not None:
            labels |= {("member",): np.array([sample.member for sample in samples], np.int64)}
        return labels

    def __reduce__(self) -> tuple[object, ...]:
        # A new Plan has none of the old one's cached properties, and all else follows from the Plans.
        plans = {keys: replace(plan) for keys, plan in self.plans.items()}
        return _unpickled, (zstandard.compress(pickle.dumps((plans, *self._arguments)), 1),)


def _unpickled(compressed: bytes) -> Sampling:
    return Sampling(*pickle.loads(zstandard.decompress(compressed)))


def nested(by_keys: Mapping[Keys, Any]) -> dict[str, Any]:
    """Turn {("fine", "state"): 1} into {"fine": {"state": 1}}."""
    top: dict[str, Any] = {}
    for (*above, last), value in by_keys.items():
        level = top
        for key in above:
            level = level.setdefault(key, {})
        level[last] = value
    return top


def _arrays_with_time(plans: Mapping[Keys, Plan]) -> list[Keys]:
    """List them, and refuse any array that a sample has no place for."""
    timed = []
    for keys, plan in plans.items():
        in_time = [dim for dim in (plan.time_dim, plan.lead_dim) if dim]
        for name, category in plan.categories.items():
            dims = [dim for dim in category.dims if dim != MEMBERS]
            if dims not in ([GRID], [*in_time, GRID]) or (not keys and name in OWN_KEYS):
                or_drop_it = f" Or leave it out, with `subsetting.{category.feature_dim}: []`."
                raise ConfigError(
                    f"{plan.name} has {name} over {listing(category.dims)}. A sample takes arrays over "
                    f"{listing([*in_time, GRID])} or {GRID} alone, which may have {MEMBERS} too, and are not "
                    f"named {listing(OWN_KEYS)}.",
                    "Give the array and its dimensions such names in the mdp config, and stack any other "
                    "dimension into its features." + (or_drop_it if name != "state" else ""),
                )
            timed += [(*keys, name)] if dims != [GRID] else []
    if not timed:
        raise ConfigError(
            f"There are no time steps in {listing(plan.name for plan in plans.values())}.",
            "Add a datastore that has some, or read static fields with `open_dataset`.",
        )
    return timed
