"""A direct datastore's runs on disk. This is part of the build's format."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from .._config.mdp import MdpConfig
from .._core.arrays import Array
from .._core.text import jsonable
from .._plan.features import Computed, Feature, IndexMap, Run, Stored
from .._plan.plan import Plan
from .._sources.series import FileList, FileSeries
from .._storage.npz import read_npz, write_npz
from .assemble import file_list

_NAME = "runs.npz"


def write_runs(plan: Plan, directory: Path) -> None:
    """Features that the build stores have no entry."""
    shared: dict[int, int] = {}
    records: list[dict[str, Any]] = []
    arrays: dict[str, Array] = {}

    def number(item: IndexMap | xr.Variable | FileSeries) -> int:
        if id(item) not in shared:
            shared[id(item)] = len(records)
            if isinstance(item, FileSeries):
                record = {"files": item.files.index.name, "index": item.index.name, "variable": item.variable}
                records.append({**record, "dims": item.dims, "series_axis": item.series_axis})
            elif isinstance(item, xr.Variable):
                arrays[str(len(records))] = item.values
                records.append({"coordinate": item.dims, "attrs": item.attrs})
            elif isinstance(item.indices, range):
                records.append(
                    {"dim": item.dim, "range": [item.indices.start, item.indices.stop, item.indices.step]}
                )
            else:
                # Steps between indices compress to almost nothing.
                arrays[str(len(records))] = np.diff(item.indices, prepend=0)
                records.append({"dim": item.dim})
        return shared[id(item)]

    def of_run(run: Run) -> dict[str, Any]:
        if isinstance(run, Computed):
            inputs = {
                name: of_feature(one) if isinstance(one, Feature) else number(one)
                for name, one in run.inputs.items()
            }
            return {
                "length": run.length,
                "function": run.function,
                "inputs": inputs,
                "kwargs": run.kwargs,
                "dtype": run.dtype.name,
            }
        assert isinstance(run.source, FileSeries)
        axes = [{"map": number(axis)} if isinstance(axis, IndexMap) else axis for axis in run.axes]
        return {
            "length": run.length,
            "source": number(run.source),
            "axes": axes,
            "fill_missing": run.fill_missing,
        }

    def of_feature(feature: Feature) -> dict[str, Any]:
        fields = {key: getattr(feature, key) for key in ("name", "dims", "along", "attrs")}
        return {**fields, "dtype": feature.dtype.name, "runs": [of_run(run) for run in feature.runs]}

    runs = {
        name: [
            None if feature.store else [of_run(run) for run in feature.runs] for feature in category.features
        ]
        for name, category in plan.categories.items()
    }
    write_npz(directory / _NAME, jsonable({"shared": records, "runs": runs}), arrays)


def with_runs(plan: Plan, config: MdpConfig, directory: Path) -> Plan:
    """Raises ValueError if the file is absent or damaged."""
    document, arrays = read_npz(directory / _NAME)
    lists: Mapping[str, FileList] = {
        (one := file_list(config, name, directory)).index.name: one for name in config.document["inputs"]
    }

    def item(number: int, record: Mapping[str, Any]) -> Any:
        if "variable" in record:
            files = lists[record["files"]]
            return FileSeries(
                files,
                directory / record["index"],
                record["variable"],
                tuple(record["dims"]),
                record["series_axis"],
            )
        if "coordinate" in record:
            return xr.Variable(record["coordinate"], arrays[str(number)], record["attrs"])
        return IndexMap(
            record["dim"], range(*record["range"]) if "range" in record else np.cumsum(arrays[str(number)])
        )

    shared = [item(*pair) for pair in enumerate(document["shared"])]

    def run(record: Mapping[str, Any]) -> Run:
        if "function" in record:
            inputs = {
                name: shared[one] if isinstance(one, int) else feature(one)
                for name, one in record["inputs"].items()
            }
            return Computed(
                record["length"], record["function"], inputs, record["kwargs"], np.dtype(record["dtype"])
            )
        axes = tuple(axis if isinstance(axis, int) else shared[axis["map"]] for axis in record["axes"])
        return Stored(record["length"], shared[record["source"]], axes, record["fill_missing"])

    def feature(record: Mapping[str, Any]) -> Feature:
        runs = tuple(map(run, record["runs"]))
        return Feature(
            record["name"],
            tuple(record["dims"]),
            np.dtype(record["dtype"]),
            record["along"],
            runs,
            record["attrs"],
        )

    for name, category in plan.categories.items():
        features = tuple(
            replace(one, store=True) if runs is None else replace(one, runs=tuple(map(run, runs)))
            for one, runs in zip(category.features, document["runs"][name], strict=True)
        )
        plan = plan.with_category(replace(category, features=features))
    return plan
