"""Opening a checkpoint as a datastore that has only statistics, for `statistics: {from: last.ckpt}`."""

from collections.abc import Mapping
from pathlib import Path

import xarray as xr

from .._config.yaml_writing import inline_yaml
from .._core import times
from .._core.digests import digest
from .._core.errors import ConfigError, listing
from .._integrity.fingerprints import as_fingerprint
from .._plan.features import Category, Feature
from .._plan.plan import Plan
from .._plan.statistic_origins import TRAIN, Origin, StatisticKey
from .._plan.transforms.transform import Transform
from .._storage.disk.checkpoint_record import Record, read_record, statistics_in
from .datastore import Datastore

#: All that it lends. Training overwrites the file at every epoch, but leaves these as they are.
_FINGERPRINTED = ("features", "units", "step_seconds", "statistics", "transforms", "difference_orders")


def open_checkpoint(path: Path) -> Datastore:
    """Return a datastore whose features have no runs. Raises ConfigError unless it records statistics."""
    try:
        record = _record_with_statistics(path)
        plan = _plan_of(record, str(path))
    except ConfigError as error:
        raise ConfigError(error.cause, error.remedy, where=path) from error.__cause__
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ConfigError("its record is damaged.", "Name another checkpoint.", where=path) from error
    fingerprint = as_fingerprint(digest({name: record.get(name) for name in _FINGERPRINTED}))
    entry = {"kind": "checkpoint", "dataset": str(path), "fingerprint": fingerprint}
    return Datastore(str(path), "checkpoint", plan, fingerprint, lineage=(entry,), home=None)


def _record_with_statistics(path: Path) -> Record:
    record, remedy = read_record(path), "Name the datastore that it was trained on"
    if record is None:
        raise ConfigError("records no statistics, since neural-lam alone wrote it.", f"{remedy}.")
    if "statistics" not in record:
        config = record["lineage"][-1].get("config") if record["lineage"] else None
        raise ConfigError(
            "holds only a hash of its statistics, as virtual-mdp 0.1 wrote it.",
            f"{remedy}, which was {inline_yaml(config)}." if config else f"{remedy}.",
        )
    return record


def _plan_of(record: Record, name: str) -> Plan:
    time_step = round(record["step_seconds"] * times.SECOND)
    categories = {
        category: _category(record, category, _statistics(dataset, category), name, time_step)
        for category, dataset in statistics_in(record).items()
    }
    coords = xr.Dataset(coords={each.feature_dim: each.names for each in categories.values()})
    return Plan(name, categories, coords, time_dim=None, time_step=time_step, grid_axes=())


def _category(
    record: Record, name: str, statistics: Mapping[StatisticKey, xr.Variable], source: str, time_step: int
) -> Category:
    origins = {
        like_mdp: Origin(source, frozenset(statistics), like_mdp, time_step, periods={}, labels={})
        for like_mdp in (False, True)
    }
    dtype = statistics[StatisticKey(TRAIN, "mean")].dtype
    transforms = record.get("transforms", {}).get(name, {})

    def feature(label: str, units: str) -> Feature:
        # An order is lacking only for a dataset that we cannot open, which is then none of our exports.
        like_mdp = name == "state" and record.get("difference_orders", {}).get(label) != 1
        transform = Transform.from_json(transforms[label]) if transforms.get(label) else None
        return Feature(
            label, (), dtype, None, (), {"units": units}, transform=transform, origin=origins[like_mdp]
        )

    pairs = zip(record["features"][name], record["units"][name], strict=True)
    return Category(
        name, (), f"{name}_feature", dtype, tuple(feature(*pair) for pair in pairs), {}, statistics
    )


def _statistics(dataset: xr.Dataset, category: str) -> dict[StatisticKey, xr.Variable]:
    """Turn what neural-lam scaled a category with back into mdp's statistics."""
    if others := set(dataset.dims) - {f"{category}_feature"}:
        raise ConfigError(
            f"its statistics are per {listing(others)}, whose labels it does not record.",
            "Name the datastore that it was trained on.",
        )
    by_op = {op: dataset[f"{category}_{op}"].variable for op in ("mean", "std")}
    for op in ("diff_mean", "diff_std") if category == "state" else ():
        # No number is nearer to the exact product, so neural-lam's division gives the same bits again.
        by_op[op] = dataset[f"state_{op}_standardized"].variable * by_op["std"]
    return {StatisticKey(TRAIN, op): variable for op, variable in by_op.items()}
