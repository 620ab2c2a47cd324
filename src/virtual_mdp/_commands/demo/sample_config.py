"""The mdp config that describes the synthetic weather of `sample.py`."""

import math
from collections.abc import Iterable, Mapping, Sequence

_MDP_FUNCTIONS = "mllam_data_prep.ops.derive_variable"
#: Where x and y are 0, and the length of a degree of latitude.
SOUTH, WEST, METRES_PER_DEGREE = 54.5, 8.0, 111_200


def sample_config(
    *,
    times: Sequence[str],
    pressures: list[int],
    level_variables: Iterable[str],
    surface_variables: Iterable[str],
    chunking: Mapping[str, int],
) -> dict[str, object]:
    """Return the config as a document. Its inputs are `levels.zarr` and `surface.zarr` beside it."""
    on_levels = {variable: {"level": {"values": pressures, "units": "hPa"}} for variable in level_variables}
    return {
        "schema_version": "v0.6.0",
        "dataset_version": "v0.1.0",
        "output": {
            "variables": {
                "state": ["time", "grid_index", "state_feature"],
                "forcing": ["time", "grid_index", "forcing_feature"],
                "static": ["grid_index", "static_feature"],
            },
            "chunking": dict(chunking),
            "splitting": {"dim": "time", "splits": _splits(times)},
        },
        "inputs": {
            "levels": _input("levels.zarr", ["time", "x", "y", "level"], "state", on_levels),
            "surface": _input("surface.zarr", ["time", "x", "y"], "state", list(surface_variables)),
            "forcing": _input("surface.zarr", ["time", "x", "y"], "forcing", ["swrad"], _derived_forcing()),
            "static": _input("surface.zarr", ["x", "y"], "static", ["lsm", "orography"]),
        },
        "extra": {"projection": _projection()},
    }


def _projection() -> dict[str, object]:
    radius = round(math.degrees(METRES_PER_DEGREE))
    globe = {"ellipse": None, "semimajor_axis": radius, "semiminor_axis": radius}
    kwargs = {"central_longitude": WEST, "false_northing": -SOUTH * METRES_PER_DEGREE, "globe": globe}
    return {"class_name": "Sinusoidal", "kwargs": kwargs}


def _splits(times: Sequence[str]) -> dict[str, object]:
    """Give 60% of the time steps to training, and 20% each to validation and testing."""
    val_start, test_start = round(0.6 * len(times)), round(0.8 * len(times))
    statistics = {"ops": ["mean", "std", "diff_mean", "diff_std"], "dims": ["grid_index", "time"]}
    return {
        "train": {"start": times[0], "end": times[val_start - 1], "compute_statistics": statistics},
        "val": {"start": times[val_start], "end": times[test_start - 1]},
        "test": {"start": times[test_start], "end": times[-1]},
    }


def _input(
    path: str,
    dims: list[str],
    category: str,
    variables: Iterable[str],
    derived_variables: Mapping[str, object] | None = None,
) -> dict[str, object]:
    entry: dict[str, object] = {"path": path, "dims": dims, "variables": variables}
    if derived_variables:
        entry["derived_variables"] = derived_variables
    return {**entry, "dim_mapping": _dim_mapping(dims, category), "target_output_variable": category}


def _dim_mapping(dims: Sequence[str], category: str) -> dict[str, object]:
    mapping: dict[str, object] = {}
    if "time" in dims:
        mapping["time"] = {"method": "rename", "dim": "time"}
    mapping["grid_index"] = {"method": "stack", "dims": ["x", "y"]}
    naming: dict[str, object] = {"name_format": "{var_name}"}
    if "level" in dims:
        naming = {"dims": ["level"], "name_format": "{var_name}{level}"}
    mapping[f"{category}_feature"] = {"method": "stack_variables_by_var_name", **naming}
    return mapping


def _derived_forcing() -> dict[str, object]:
    def hour_of_day(component: str) -> dict[str, object]:
        return {
            "function": f"{_MDP_FUNCTIONS}.calculate_hour_of_day",
            "kwargs": {"time": "ds_input.time", "component": component},
        }

    return {
        "toa_radiation": {
            "function": f"{_MDP_FUNCTIONS}.calculate_toa_radiation",
            "kwargs": {"time": "ds_input.time", "lat": "ds_input.lat", "lon": "ds_input.lon"},
        },
        "hour_sin": hour_of_day("sin"),
        "hour_cos": hour_of_day("cos"),
    }
