"""Recognising a forecast's lead times, runs and members, by their standard names or else their usual ones."""

from collections.abc import Hashable

import xarray as xr

VALID_TIME = "valid_time"
_LEADS = (
    "step",
    "lead",
    "lead_time",
    "leadtime",
    "forecast_period",
    "forecast_hour",
    "prediction_timedelta",
    "elapsed_forecast_duration",
)
_RUNS = ("forecast_reference_time", "analysis_time", "reference_time", "reftime", "init_time", "run")
_MEMBERS = ("number", "member", "realization", "ensemble", "ensemble_member", "ens")


def is_lead(name: Hashable, variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "forecast_period" or name in _LEADS


def is_run(name: Hashable, variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "forecast_reference_time" or name in _RUNS


def is_member(name: Hashable, variable: xr.Variable) -> bool:
    return variable.attrs.get("standard_name") == "realization" or name in _MEMBERS
