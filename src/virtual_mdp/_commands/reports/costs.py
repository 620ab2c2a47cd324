"""What a datastore costs to store and to read, against the copy that it replaces."""

import math
from typing import Any

import numcodecs
import numpy as np

from ..._core.arrays import Array
from ..._core.errors import DataError
from ..._datastore.builds.geometry_files import geometry_of_file
from ..._datastore.datastore import Datastore
from ..._plan.features import Category
from ..._plan.plan import Plan
from ..._reading.reader import Reader
from ..._reading.requests import Job
from ..._reading.schedule import Schedule
from ..._storage.disk.atomic import disk_bytes
from ..._writing.layout import CODECS

_WORTH_A_REMEDY = 4
_SAMPLED_FEATURES = 64


def stored_bytes(datastore: Datastore) -> int:
    """Count the bytes of its config and its build, and not those of its bases."""
    config = datastore.config
    paths = [
        *([config.entry, *geometry_of_file(config.build_path)] if config else []),
        *(part for build in datastore.own_builds for part in build.parts),
    ]
    return sum(disk_bytes(path) for path in paths if path.exists())


def feature_bytes(plan: Plan) -> dict[str, list[float]] | None:
    """Estimate, by category, what each feature would take in mdp's copy, by compressing one time step."""
    codec = numcodecs.get_codec(dict(CODECS["blosc-zstd"][0]))
    sizes: dict[str, list[float]] = {}
    for name, category in plan.categories.items():
        reader = Reader.of(plan, name)
        middle = {dim: range(size // 2, size // 2 + 1) for dim, size in list(reader.sizes.items())[:-1]}
        count = len(category.features)
        sampled = np.unique(np.linspace(0, count - 1, min(count, _SAMPLED_FEATURES)).astype(int))
        try:
            values = reader.read(middle, sampled, by_feature=True)
        except DataError:
            return None
        fields = math.prod(list(reader.sizes.values())[:-1])
        of_sampled = [
            len(codec.encode(np.ascontiguousarray(values[..., column]))) * fields
            for column in range(len(sampled))
        ]
        sizes[name] = np.interp(range(count), sampled, of_sampled).tolist() if count else []
    return sizes


def copy_bytes(plan: Plan) -> int | None:
    sizes = feature_bytes(plan)
    return None if sizes is None else round(sum(map(sum, sizes.values())))


def amplification(datastore: Datastore) -> list[dict[str, Any]]:
    """Give the bytes decoded per byte used in a time step: by input if it is direct, else by category."""
    plan, found = datastore.plan, []
    for category in plan.categories.values():
        for source, columns in _groups(datastore, category).items():
            reader = Reader.of(plan, category.name)
            first_step = {dim: range(1) for dim in category.dims[:-1] if dim != "ensemble_member"}
            jobs = Schedule(reader.request(first_step, np.array(columns))).jobs
            used = sum(_used_bytes(job) for job in jobs)
            factor = sum(job.decoded_bytes() for job in jobs) / used if used else None
            # A static field is read once, and a small chunk costs nothing however little of it is used.
            is_costly = factor and factor >= _WORTH_A_REMEDY and plan.time_dim in category.dims
            remedy = f"set `virtual: false` on inputs.{source}" if source else "make a `copy` export"
            entry = {"category": category.name, "input": source, "factor": factor and round(factor, 2)}
            found.append({**entry, "remedy": remedy if is_costly else None})
    return found


def _groups(datastore: Datastore, category: Category) -> dict[str | None, list[int]]:
    """Group a category's columns by their mdp input. Unless the datastore is direct, all are under None."""
    inputs = datastore.plan.coords.get(f"{category.feature_dim}_source_dataset")
    groups: dict[str | None, list[int]] = {}
    for column in range(len(category.features)):
        source = str(inputs.values[column]) if datastore.kind == "direct" and inputs is not None else None
        groups.setdefault(source, []).append(column)
    return groups


def _used_bytes(job: Job) -> int:
    def points(source: slice | Array, length: int) -> int:
        return len(range(length)[source] if isinstance(source, slice) else source)

    fields = {(start, write.tile) for write in job.writes for start in write.starts}
    return sum(points(tile.source, tile.length) for _, tile in fields) * job.array.dtype.itemsize
