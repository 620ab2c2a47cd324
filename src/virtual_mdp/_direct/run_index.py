"""A direct datastore's runs on disk. This is part of the build's format.

Runs share their index maps, coordinates and series of files. Each of those is listed once under `shared`,
and a run names it by its number there. A direct datastore has only stored and computed runs.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._config.mdp_config import MdpConfig
from .._core.arrays import Array
from .._core.function_lookup import running_code
from .._core.text import jsonable
from .._formats.file_series import FileSeries
from .._plan.features import Feature, IndexMap, Run, Stored
from .._plan.plan import Plan
from .._plan.runs.computed_run import Computed
from .._storage.disk.npz import read_npz, write_npz
from .assemble import file_list

_NAME = "runs.npz"
_Record = Mapping[str, Any]  # as JSON gives it
_Shared = IndexMap | xr.Variable | FileSeries


def write_runs(plan: Plan, uncropped: Plan | None, directory: Path) -> None:
    """Under `domain_cropping` the statistics are of the `uncropped` Plan, so a later build needs that too."""
    encoder = _RunEncoder()
    is_stored = {
        name: [feature.store for feature in category.features] for name, category in plan.categories.items()
    }
    document = {
        "runs": encoder.plan(plan),
        "uncropped": uncropped and encoder.plan(uncropped),
        "is_stored": is_stored,
    }
    write_npz(directory / _NAME, jsonable({"shared": encoder.shared, **document}), encoder.arrays)


class _RunEncoder:
    def __init__(self) -> None:
        self.shared: list[_Record] = []
        self.arrays: dict[str, Array] = {}  # by the number of the shared record
        self._numbers: dict[int, int] = {}

    def plan(self, plan: Plan) -> _Record:
        return {
            name: [list(map(self._run, feature.runs)) for feature in category.features]
            for name, category in plan.categories.items()
        }

    def _feature(self, feature: Feature) -> _Record:
        fields = {key: getattr(feature, key) for key in ("name", "dims", "along", "attrs")}
        return {**fields, "dtype": feature.dtype.name, "runs": list(map(self._run, feature.runs))}

    def _run(self, run: Run) -> _Record:
        if isinstance(run, Computed):
            inputs = {
                name: self._feature(given) if isinstance(given, Feature) else self._number(given)
                for name, given in run.inputs.items()
            }
            call = {"function": run.function, "inputs": inputs, "kwargs": run.kwargs}
            return {"length": run.length, **call, "dtype": run.dtype.name}
        assert isinstance(run, Stored) and isinstance(run.source, FileSeries), (
            "a direct build cannot store it"
        )
        axes = [{"map": self._number(index)} if isinstance(index, IndexMap) else index for index in run.axes]
        source = self._number(run.source)
        return {"length": run.length, "source": source, "axes": axes, "fill_missing": run.fill_missing}

    def _number(self, part: _Shared) -> int:
        if id(part) not in self._numbers:
            self._numbers[id(part)] = len(self.shared)
            self.shared.append(self._shared_record(part, str(len(self.shared))))
        return self._numbers[id(part)]

    def _shared_record(self, part: _Shared, array_name: str) -> _Record:
        if isinstance(part, FileSeries):
            names = {"files": part.files.index.name, "index": part.index.name, "variable": part.variable}
            return {**names, "dims": part.dims, "series_axes": part.series_axes}
        if isinstance(part, xr.Variable):
            self.arrays[array_name] = part.values
            return {"coordinate": part.dims, "attrs": part.attrs}
        if isinstance(part.indices, range):
            return {"dim": part.dim, "range": [part.indices.start, part.indices.stop, part.indices.step]}
        # The steps between indices compress to almost nothing.
        self.arrays[array_name] = np.diff(part.indices, prepend=0)
        return {"dim": part.dim}


def read_runs(plan: Plan, config: MdpConfig, directory: Path, uncropped: bool = False) -> Plan:
    """Give the features of `plan` their runs. Raises ValueError if the file is absent or damaged."""
    document, arrays = read_npz(directory / _NAME)
    decoder = _RunDecoder(document["shared"], arrays, config, directory)
    for name, category in plan.categories.items():
        by_feature = ((uncropped and document.get("uncropped")) or document["runs"])[name]
        # In format 1, a feature that is stored has no runs.
        is_stored = (
            document["is_stored"][name] if "is_stored" in document else [runs is None for runs in by_feature]
        )
        features = tuple(
            replace(feature, runs=tuple(map(decoder.run, runs or ())), store=store)
            for feature, runs, store in zip(category.features, by_feature, is_stored, strict=True)
        )
        plan = plan.with_category(replace(category, features=features))
    return plan


def _series_axes(record: _Record) -> tuple[int, ...]:
    """In format 1, a series has at most one."""
    if "series_axes" in record:
        return tuple(record["series_axes"])
    return () if record["series_axis"] is None else (record["series_axis"],)


class _RunDecoder:
    def __init__(
        self, shared: list[_Record], arrays: Mapping[str, Array], config: MdpConfig, directory: Path
    ) -> None:
        file_lists = (file_list(config, name, directory) for name in config.document["inputs"])
        files = {listed.index.name: listed for listed in file_lists}
        self._sources: dict[int, FileSeries] = {}
        self._coordinates: dict[int, xr.Variable] = {}
        self._maps: dict[int, IndexMap] = {}
        for number, record in enumerate(shared):
            if "variable" in record:
                index, dims = directory / record["index"], tuple(record["dims"])
                self._sources[number] = FileSeries(
                    files[record["files"]], index, record["variable"], dims, _series_axes(record)
                )
            elif "coordinate" in record:
                values = arrays[str(number)]
                self._coordinates[number] = xr.Variable(record["coordinate"], values, record["attrs"])
            else:
                indices = range(*record["range"]) if "range" in record else np.cumsum(arrays[str(number)])
                self._maps[number] = IndexMap(record["dim"], indices)

    def run(self, record: _Record) -> Run:
        if "function" not in record:
            axes = tuple(
                axis if isinstance(axis, int) else self._maps[axis["map"]] for axis in record["axes"]
            )
            return Stored(record["length"], self._sources[record["source"]], axes, record["fill_missing"])
        inputs = {
            name: self._coordinates[given] if isinstance(given, int) else self._feature(given)
            for name, given in record["inputs"].items()
        }
        function, dtype = record["function"], np.dtype(record["dtype"])
        return Computed(record["length"], function, inputs, record["kwargs"], dtype, running_code(function))

    def _feature(self, record: _Record) -> Feature:
        runs, dtype = tuple(map(self.run, record["runs"])), np.dtype(record["dtype"])
        return Feature(record["name"], tuple(record["dims"]), dtype, record["along"], runs, record["attrs"])
