"""Drafts of archives with random layouts, holes and spellings, against ecCodes and netCDF4.

`ARCHIVES=200` makes it a long run.
"""

import itertools
import os
from collections import defaultdict
from typing import NamedTuple

import netCDF4
import numpy as np
import pytest

from tests.support.direct import direct
from tests.support.grib import iterated_points, message, scanned_grid, sorted_points
from tests.support.tools import vmdp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::virtual_mdp.VirtualMDPWarning")]
START = np.datetime64("2020-01-01T00:00")


class Labels(NamedTuple):
    """They say which field it is. Runs and leads are in minutes, and levels in pascals."""

    name: str
    run: int
    lead: int
    member: int
    level: int

    @property
    def key(self):
        return f"{self.name}_{self.level / 100}", self.run, self.lead, self.member


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_files(random):
    """Cut all the fields into files along some of their dimensions, and lose a file or none."""
    step = pick(random, 10, 60, 180)
    whole = (
        pick(random, ["t"], ["t", "q"]),
        pick(random, [0], [0, 3 * step], [0, step]),
        [0, step, 2 * step],
        pick(random, [0], [0, 1]),
        pick(random, [85000, 50000], [150, 100]),
    )
    is_cut = random.random(len(whole)) < 0.4
    pieces = (
        [[label] for label in labels] if cut else [labels] for labels, cut in zip(whole, is_cut, strict=True)
    )
    files = list(itertools.product(*pieces))
    files = [files[number] for number in random.permutation(len(files))]
    return files[1:] if len(files) > 5 and random.random() < 0.5 else files


def write_grib(path, labels, random, grid):
    """Return the points of each field, as ecCodes reads them."""
    messages = {}
    for field in itertools.starmap(Labels, itertools.product(*labels)):
        factor, in_hours = pick(random, 0, -1, 1), field.lead % 60 == 0 and random.random() < 0.5
        messages[field.key] = message(
            random.normal(280, 5, 12),
            grid=grid,
            productDefinitionTemplateNumber=1,
            shortName=field.name,
            typeOfProcessedData="pf" if field.member else "cf",
            generatingProcessIdentifier=pick(random, 150, 151),
            number=field.member,
            dataTime=field.run // 60 * 100 + field.run % 60,
            indicatorOfUnitForForecastTime=int(in_hours),
            forecastTime=field.lead // 60 if in_hours else field.lead,
            typeOfFirstFixedSurface=100,
            scaleFactorOfFirstFixedSurface=factor,
            scaledValueOfFirstFixedSurface=round(field.level * 10.0**factor),
        )
    if len(messages) > 8 and random.random() < 0.3:
        del messages[pick(random, *messages)]
    path.write_bytes(b"".join(sorted(messages.values(), key=lambda _: random.random())))
    return {key: iterated_points(encoded) for key, encoded in messages.items()}


def write_netcdf(path, labels, random, dims):
    """Return the points of each field, as netCDF4 reads them."""
    names, runs, leads, members, levels = labels
    unit, minutes = pick(random, ("minutes", 1), ("seconds", 1 / 60), ("hours", 60))
    coords = [
        (
            np.array(runs) / minutes,
            {"units": f"{unit} since 2020-01-01", "standard_name": "forecast_reference_time"},
        ),
        (leads, {"units": "minutes", "standard_name": "forecast_period"}),
        (members, {"standard_name": "realization"}),
        (np.array(levels) / 100, {"units": pick(random, "hPa", "hectopascal")}),
        ([52.0, 51, 50], {"units": "degrees_north"}),
        ([10.0, 11, 12, 13], {"units": "degrees_east"}),
    ]
    with netCDF4.Dataset(path, "w", format=pick(random, "NETCDF4", "NETCDF3_CLASSIC")) as file:
        for dim, (values, attrs) in zip(dims, coords, strict=True):
            file.createDimension(dim, len(values))
            file.createVariable(dim, "f8", dim).setncatts(attrs)
            file[dim][:] = values
        for name in names:
            is_packed = random.random() < 0.5
            variable = file.createVariable(name, "i2" if is_packed else "f4", dims, fill_value=-999)
            packing = {"scale_factor": np.float32(1 / 64), "add_offset": np.float32(200)} if is_packed else {}
            variable.setncatts({"units": pick(random, "m s-1", "m/s", "m s**-1"), **packing})
            values = random.normal(280, 5, variable.shape)
            variable[:] = np.ma.masked_where(values > 288, values)
    fields = {}
    with netCDF4.Dataset(path) as file:
        latitudes, longitudes = np.meshgrid(file[dims[4]][:].data, file[dims[5]][:].data, indexing="ij")
        for name, index in itertools.product(names, np.ndindex(*map(len, labels[1:]))):
            field = Labels(
                name, *(along[position] for along, position in zip(labels[1:], index, strict=True))
            )
            values = file[name][index].filled(np.nan)
            fields[field.key] = sorted_points(latitudes.ravel(), longitudes.ravel(), values.ravel())
    return fields


def fields_of(dataset):
    """Yield each field's feature, run, valid time, member and points. A series has no runs."""
    state = dataset.state.load().transpose(..., "grid_index")
    latitudes, longitudes = (
        next(labels.values for labels in state.coords.values() if labels.attrs.get("units") == units)
        for units in ("degrees_north", "degrees_east")
    )
    for index in np.ndindex(state.shape[:-1]):
        at = {dim: state[dim].values[position] for dim, position in zip(state.dims, index, strict=False)}
        time = (at.get("time", at.get("analysis_time")) - START) / np.timedelta64(1, "m")
        lead = at.get("elapsed_forecast_duration", 0)
        lead = lead / np.timedelta64(1, "m") if isinstance(lead, np.timedelta64) else lead
        points = sorted_points(latitudes, longitudes, state.values[index])
        yield (
            at["state_feature"],
            None if "time" in at else time,
            time + lead,
            at.get("ensemble_member", 0),
            points,
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ARCHIVES", 3))))
@pytest.mark.parametrize("suffix", [".grib", ".nc"])
def test_a_draft_builds_to_what_the_files_hold(tmp_path, suffix, seed):
    random = np.random.default_rng([seed, len(suffix)])
    if suffix == ".grib":
        write, layout = (
            write_grib,
            scanned_grid(pick(random, "regular_ll", "rotated_ll"), *random.integers(2, size=3).tolist(), 0),
        )
    else:
        spellings = [("time", "reftime", "base"), ("step", "fp"), ("number", "mbr"), ("level", "plev")]
        spellings += [("lat", "latitude", "Y"), ("lon", "longitude", "X")]
        write, layout = write_netcdf, [pick(random, *names) for names in spellings]
    (tmp_path / "archive").mkdir()
    written = defaultdict(dict)
    for number, labels in enumerate(random_files(random)):
        fields = write(tmp_path / f"archive/{number}{suffix}", labels, random, layout)
        for (feature, run, lead, member), points in fields.items():
            written[feature, run + lead, member][run] = points

    report = vmdp("init", tmp_path / "archive", "-o", tmp_path / "draft.yaml")
    found = 0
    for feature, run, valid, member, points in fields_of(direct(tmp_path / "draft.yaml")):
        by_run = written.get((feature, valid, member), {})
        if candidates := [expected for own, expected in by_run.items() if run in (None, own)]:
            assert any(np.array_equal(points, expected, equal_nan=True) for expected in candidates), report
            found += 1
        else:
            assert np.isnan(points[:, 2]).all()
            assert "missing_chunks" in report
    announces_a_loss = any(words in report for words in ("Left out", "shared leads", "repeat some times"))
    assert found == sum(map(len, written.values())) or (found and announces_a_loss), report
