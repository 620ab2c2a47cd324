"""Derived features, as configs state them."""


def derived(function, category="state", **keys):
    return {
        "category": category,
        "function": function if "." in function else f"virtual_mdp.functions.{function}",
        **keys,
    }


def window(op, over, source="a", resets=None, **keys):
    settings = {"op": op, "over": over, "resets": resets}
    return {"category": "state", "inputs": {"x": f"state.{source}"}, "window": settings, **keys}


WIND = derived("wind_speed", inputs={"u": "state.u10m", "v": "state.v10m"})
SPEED = {
    "category": "state",
    "function": "virtual_mdp.functions.wind_speed",
    "inputs": {"u": "state.a", "v": "state.b"},
}
HOUR = {
    "function": "mllam_data_prep.ops.derive_variable.calculate_hour_of_day",
    "kwargs": {"time": "ds_input.time", "component": "sin"},
}
