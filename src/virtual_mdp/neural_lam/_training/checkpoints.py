"""Recording what a checkpoint was trained on, and comparing that when it is loaded.

neural-lam alone would load a checkpoint on any other features, as long as their number is the same,
and scale them with the statistics of whatever datastore it is given.
"""

import argparse
import dataclasses
import importlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
import xarray as xr
from neural_lam.datastore import MDPDatastore
from neural_lam.datastore.base import BaseDatastore

from ..._config.yaml_writing import inline_yaml
from ..._core.digests import digest
from ..._core.errors import ConfigError, VirtualMDPError, VirtualMDPWarning, listing, warn
from ..._core.units import same_units
from ..._datastore.opening import open_datastore
from ..._plan.transforms.in_datasets import masks_in, transforms_in
from ..._plan.transforms.transform import Transform, same_steps, same_transform, transform_text
from ..._statistics.suitability import difference_orders
from ..._storage.disk.checkpoint_record import KEY, VERSION, Record, Statistic, packed_mask
from .._lam_datastore import VirtualMDPDatastore, internals_of
from .grid_record import grid_record

#: The attribute of a datastore that holds the record of the checkpoint whose statistics it gives, if any.
SCALED_BY = "_vmdp_scaled_by"
NEW_STATISTICS_ADVICE = "To scale with this datastore's statistics all the same, pass --new_statistics."


def _features_of(datastore: BaseDatastore) -> dict[str, list[str]]:
    categories = ("state", "forcing", "static")
    return {category: list(map(str, datastore.get_vars_names(category))) for category in categories}


def _dataset_of(datastore: BaseDatastore) -> xr.Dataset:
    """Under `kind: mdp` too, the dataset may be an export with transforms. Other kinds have none."""
    return datastore._ds if isinstance(datastore, MDPDatastore) else xr.Dataset()


def _transforms_of(datastore: BaseDatastore, category: str) -> dict[str, Transform]:
    return transforms_in(_dataset_of(datastore), f"{category}_feature")


def recorded_transforms(record: Record, category: str) -> dict[str, Transform]:
    stored = record.get("transforms", {}).get(category, {})
    return {name: Transform.from_json(transform) for name, transform in stored.items()}


def record_of(datastore: BaseDatastore) -> Record:
    features = _features_of(datastore)
    datasets = {name: datastore.get_standardization_dataarray(name) for name in features if features[name]}
    transforms = {category: _transforms_of(datastore, category) for category in features}
    return {
        "format_version": VERSION,
        "features": features,
        "units": {category: list(map(str, datastore.get_vars_units(category))) for category in datasets},
        "step_seconds": datastore.step_length.total_seconds(),
        "lineage": datastore.config.get("lineage", []) if isinstance(datastore.config, dict) else [],
        "statistics_hash": _hash_of(datasets.values()),
        "difference_orders": _difference_orders(datastore),
        "statistics": {
            category: {str(name): _stored(array) for name, array in dataset.data_vars.items()}
            for category, dataset in datasets.items()
        },
        "transforms": {
            category: {name: transform.to_json() for name, transform in by_name.items()}
            for category, by_name in transforms.items()
        },
        "masks": {name: packed_mask(mask.values) for name, mask in masks_in(_dataset_of(datastore)).items()},
    }


def _difference_orders(datastore: BaseDatastore) -> dict[str, int]:
    if earlier := vars(datastore).get(SCALED_BY):
        return dict(earlier.get("difference_orders", {}))
    if isinstance(datastore, VirtualMDPDatastore):
        return difference_orders(internals_of(datastore).plan)
    if not isinstance(datastore, MDPDatastore):
        return dict.fromkeys(_features_of(datastore)["state"], 1)  # as neural-lam defines them
    # This is where neural-lam looks for the dataset, which may be mdp's or an export of ours.
    dataset = datastore.root_path / datastore._config_path.name.replace(".yaml", ".zarr")
    try:
        with warnings.catch_warnings(action="ignore", category=VirtualMDPWarning):
            return difference_orders(open_datastore(dataset).plan)
    except VirtualMDPError:
        return {}


def _hash_of(datasets: Iterable[xr.Dataset]) -> str:
    values = [dataset[name].values for dataset in datasets for name in sorted(dataset.data_vars, key=str)]
    return digest(*values)


def _stored(array: xr.DataArray) -> Statistic:
    return {"dims": list(map(str, array.dims)), "dtype": array.dtype.name, "values": array.values.tolist()}


def on_save_checkpoint(stock: Callable[..., None], model: Any, checkpoint: dict[str, Any]) -> None:
    stock(model, checkpoint)
    checkpoint[KEY] = record_of(model.datastore)
    if isinstance(model.datastore, MDPDatastore):
        checkpoint[KEY]["grid"] = grid_record(model)


def compare_features(record: Record, datastore: BaseDatastore) -> None:
    for category, names in _features_of(datastore).items():
        if record["features"][category] != names:
            config = record["lineage"][-1].get("config") if record["lineage"] else None
            hint = f", as {config} had them" if config else ""
            raise ConfigError(
                f"The checkpoint was trained on the {category} features "
                f"{listing(record['features'][category], most=200)}, "
                f"but the datastore has {listing(names, most=200)}.",
                f"Load it with those features, in that order{hint}.",
            )


def compare_transforms(record: Record, datastore: BaseDatastore, with_means: bool) -> None:
    """Refuse other transforms than the checkpoint's. The values of `fill: mean` go with the statistics."""
    pairs: dict[str, tuple[Transform | None, Transform | None]] = {}
    for category, names in record["features"].items():
        old, new = recorded_transforms(record, category), _transforms_of(datastore, category)
        pairs |= {f"{category}.{name}": (old.get(name), new.get(name)) for name in names}

    def refuse_unless(are_same: Callable[[Transform | None, Transform | None], bool], remedy: str) -> None:
        if others := [
            f"{name} had {transform_text(old)}, and now has {transform_text(new)}"
            for name, (old, new) in pairs.items()
            if not are_same(old, new)
        ]:
            cause = f"The checkpoint was trained with other transforms: {'; '.join(others)}."
            raise ConfigError(cause, remedy)

    refuse_unless(same_steps, "Give the datastore the same `transform:`, on the same `units:`.")
    if with_means:
        remedy = "To fill with its means, set `statistics: {from: <the checkpoint>}` and run `vmdp build`."
        refuse_unless(same_transform, f"{remedy} {NEW_STATISTICS_ADVICE}")


def compare_scaling(record: Record, datastore: BaseDatastore) -> None:
    """Refuse a datastore whose values would be scaled otherwise than those that the checkpoint knows."""
    current = record_of(datastore)
    if record["statistics_hash"] != current["statistics_hash"]:
        raise _other_statistics(record)
    if others := [
        f"{category}.{name} in '{old}', not '{new}'"
        for category, units in record.get("units", {}).items()
        for name, old, new in zip(
            record["features"][category], units, current["units"][category], strict=True
        )
        if not same_units(old, new)
    ]:
        raise ConfigError(
            f"The checkpoint was trained on other units: {'; '.join(others)}.",
            f"Convert those features with `units:` in a virtual config. {NEW_STATISTICS_ADVICE}",
        )
    old_step, new_step = record.get("step_seconds", current["step_seconds"]), current["step_seconds"]
    if old_step != new_step:
        warn(
            f"The checkpoint was trained at a time step of {old_step / 3600:g} h, and keeps its scaling for "
            f"that, but the datastore has one of {new_step / 3600:g} h. {NEW_STATISTICS_ADVICE}"
        )


def refuse_other_time_step(record: Record, datastore: BaseDatastore) -> None:
    new_step = datastore.step_length.total_seconds()
    if (old_step := record.get("step_seconds", new_step)) != new_step:
        old, new = f"{old_step / 3600:g} h", f"{new_step / 3600:g} h"
        raise ConfigError(
            f"The checkpoint was trained at a time step of {old}, but the datastore has one of {new}, so its "
            f"forecasts for {old} would be taken for forecasts for {new}.",
            f"Use a datastore with a step of {old}, or first fine-tune it on this one.",
        )


def _other_statistics(record: Record) -> ConfigError:
    cause = "The checkpoint was trained with other statistics than this datastore's"
    if "statistics" in record:
        return ConfigError(
            f"{cause}, and the model was made with the datastore's.",
            "Give its path to `vmdp lam train_model --load`. In a script, make the model from "
            "`virtual_mdp.neural_lam.for_checkpoint(datastore, path)`.",
        )
    cause += ", and holds only a hash of them, as virtual-mdp 0.1 wrote it."
    paths = (entry.get(key) for entry in reversed(record["lineage"]) for key in ("config", "dataset"))
    if lender := next((path for path in paths if path and _has_the_statistics(path, record)), None):
        # In the datastore's own config, the key might close a cycle.
        remedy = (
            f"To use the same ones, load it on a new view with `statistics: {{from: {inline_yaml(lender)}}}`."
        )
        return ConfigError(cause, f"{remedy} {NEW_STATISTICS_ADVICE}")
    return ConfigError(
        f"{cause} None of the configs and datasets that it records has them now.", NEW_STATISTICS_ADVICE
    )


def _has_the_statistics(path: str, record: Record) -> bool:
    try:
        with warnings.catch_warnings(action="ignore", category=VirtualMDPWarning):
            lender = VirtualMDPDatastore(path)
            found = _hash_of(
                lender.get_standardization_dataarray(category).sel({f"{category}_feature": names})
                for category, names in record["features"].items()
                if names
            )
    except (VirtualMDPError, KeyError):
        return False
    return found == record["statistics_hash"]


def allow_loading() -> None:
    """Let torch load the classes of neural-lam's arguments and config, which a checkpoint holds."""
    config_members = vars(importlib.import_module("neural_lam.config")).values()
    torch.serialization.add_safe_globals(
        [argparse.Namespace, *filter(dataclasses.is_dataclass, config_members)]
    )
