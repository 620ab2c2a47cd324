"""The `index` directory of a direct build, which says where each feature's values lie in the source files.

It has a list of files for each input, an index of chunks for each variable (see `FileSeries`), and the
Plan's runs in `runs.npz`. Runs share their index maps, coordinates and series of files, so each of those is
listed once under `shared`, and a run names it by its number there. All of this is part of the build's format.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._config.mdp_config import MdpConfig
from .._core.arrays import Array
from .._core.text import jsonable
from .._formats.file_series import FileList, FileSeries
from .._plan.features import Feature, IndexMap, Run, Stored
from .._plan.plan import Plan
from .._plan.runs.computed_run import Computed
from .._storage.disk.npz import read_npz, write_npz
from .sources.source_files import stated_urls

_NAME = "runs.npz"
_Record = Mapping[str, Any]  # as JSON gives it
_Shared = IndexMap | xr.Variable | FileSeries


@dataclass(frozen=True)
class BuildIndex:
    config: MdpConfig
    directory: Path

    def file_list(self, name: str) -> FileList:
        """Return the list of the files of one input. Nothing is read yet."""
        config = self.config
        path = self.directory / f"input-{list(config.document['inputs']).index(name)}.npz"
        return FileList(path, config.path, stated_urls(config, name), config.input_options(name))

    def file_lists(self) -> dict[str, FileList]:
        return {name: self.file_list(name) for name in self.config.document["inputs"]}

    def series(self, files: FileList, record: _Record) -> FileSeries:
        """Return the variable that a record of `runs.npz` describes. Nothing is read yet."""
        dims, series_axes = tuple(record["dims"]), tuple(record["series_axes"])
        return FileSeries(files, self.directory / record["index"], record["variable"], dims, series_axes)

    def with_runs(self, plan: Plan, uncropped: bool = False) -> Plan:
        """Give the features of `plan` their runs. Raises ValueError if `runs.npz` is absent or damaged."""
        document, arrays = self._read_runs()
        decoder = _RunDecoder(document["shared"], arrays, self)
        records = (uncropped and document["uncropped"]) or document["runs"]
        for name, category in plan.categories.items():
            described = zip(category.features, records[name], document["is_stored"][name], strict=True)
            features = tuple(
                replace(feature, runs=tuple(map(decoder.run, runs)), store=store)
                for feature, runs, store in described
            )
            plan = plan.with_category(replace(category, features=features))
        return plan

    def _read_runs(self) -> tuple[_Record, dict[str, Array]]:
        return read_npz(self.directory / _NAME)


def write_runs(plan: Plan, uncropped: Plan | None, directory: Path) -> None:
    """Write `runs.npz`. Under `domain_cropping`, later builds check the `uncropped` Plan's data too."""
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
    """Turns runs into JSON, and collects the parts that they share."""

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


class _RunDecoder:
    def __init__(self, shared: list[_Record], arrays: Mapping[str, Array], index: BuildIndex) -> None:
        files = {listed.index.name: listed for listed in index.file_lists().values()}
        self._sources: dict[int, FileSeries] = {}
        self._coordinates: dict[int, xr.Variable] = {}
        self._maps: dict[int, IndexMap] = {}
        for number, record in enumerate(shared):
            if "variable" in record:
                self._sources[number] = index.series(files[record["files"]], record)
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
        return Computed.of(record["length"], function, inputs, record["kwargs"], dtype)

    def _feature(self, record: _Record) -> Feature:
        runs, dtype = tuple(map(self.run, record["runs"])), np.dtype(record["dtype"])
        return Feature(record["name"], tuple(record["dims"]), dtype, record["along"], runs, record["attrs"])
