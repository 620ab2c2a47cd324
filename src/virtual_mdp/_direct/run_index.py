"""A direct datastore's runs on disk. This is part of the build's format."""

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
from .._formats.file_series import FileList, FileSeries
from .._plan.features import Computed, Feature, IndexMap, Run, Stored
from .._plan.plan import Plan
from .._storage.npz import read_npz, write_npz
from .assemble import file_list

_NAME = "runs.npz"


def write_runs(plan: Plan, uncropped: Plan | None, directory: Path) -> None:
    """Under `domain_cropping` the statistics are of the `uncropped` Plan, so a later build needs that too."""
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

    def of_plan(whole: Plan) -> dict[str, Any]:
        return {
            name: [[of_run(run) for run in feature.runs] for feature in category.features]
            for name, category in whole.categories.items()
        }

    stored = {
        name: [feature.store for feature in category.features] for name, category in plan.categories.items()
    }
    document = {"runs": of_plan(plan), "uncropped": uncropped and of_plan(uncropped), "is_stored": stored}
    write_npz(directory / _NAME, jsonable({"shared": records, **document}), arrays)


def read_runs(plan: Plan, config: MdpConfig, directory: Path, uncropped: bool = False) -> Plan:
    """Give the features of `plan` their runs. Raises ValueError if the file is absent or damaged."""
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
            function, dtype = record["function"], np.dtype(record["dtype"])
            return Computed(
                record["length"], function, inputs, record["kwargs"], dtype, running_code(function)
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
        records = ((uncropped and document.get("uncropped")) or document["runs"])[name]
        # In format 1, a feature that is stored has no runs.
        is_stored = (
            document["is_stored"][name] if "is_stored" in document else [runs is None for runs in records]
        )
        features = tuple(
            replace(plain, runs=tuple(map(run, runs or ())), store=store)
            for plain, runs, store in zip(category.features, records, is_stored, strict=True)
        )
        plan = plan.with_category(replace(category, features=features))
    return plan
