"""What a checkpoint was trained on. neural-lam's own load on any other features of the same number."""

from typing import Any

from .._core.arrays import digest
from .._core.errors import ConfigError, listing, warn

_KEY = "virtual_mdp"


def _description(datastore: Any) -> dict[str, Any]:
    features = {
        category: list(datastore.get_vars_names(category)) for category in ("state", "forcing", "static")
    }
    statistics = [
        datastore.get_standardization_dataarray(category) for category, names in features.items() if names
    ]
    values = [one[name].values for one in statistics for name in sorted(one.data_vars)]
    lineage = datastore.config.get("lineage", []) if isinstance(datastore.config, dict) else []
    return {"features": features, "lineage": lineage, "statistics_hash": digest(*values)}


def record(checkpoint: dict[str, Any], datastore: Any) -> None:
    checkpoint[_KEY] = _description(datastore)


def compare(checkpoint: dict[str, Any], datastore: Any) -> None:
    then, now = checkpoint.get(_KEY), _description(datastore)
    if then is None:
        if now["lineage"]:
            warn(
                "The checkpoint does not record its features, so they cannot be compared with "
                "the datastore's."
            )
        return
    for category, names in now["features"].items():
        if then["features"][category] != names:
            origin = then["lineage"][-1].get("config") if then["lineage"] else None
            raise ConfigError(
                f"The checkpoint was trained on the {category} features "
                f"{listing(then['features'][category], most=200)}, "
                f"but the datastore has {listing(names, most=200)}.",
                f"Load it with those features, in that order{f', as {origin} had them' if origin else ''}.",
            )
    if then["statistics_hash"] != now["statistics_hash"]:
        warn(
            "The checkpoint was trained with other statistics than this datastore's, "
            "so its inputs are now scaled "
            "differently. To use the same ones, set `statistics: {from: <the config it was trained on>}`."
        )
