"""Which GRIB messages of one name are one field."""

import numpy as np
import pytest

from tests.support.direct import direct
from tests.support.grib import message
from tests.support.tools import vmdp

pytestmark = pytest.mark.slow


def product(template, **keys):
    return {"productDefinitionTemplateNumber": template, **keys}


def wavelength(scaled, factor=9):
    return product(48, scaleFactorOfFirstWavelength=factor, scaledValueOfFirstWavelength=scaled)


def local(number, edition=1, **keys):
    sample = f"regular_ll_sfc_grib{edition}"
    return {"sample": sample, "setLocalDefinition": 1, "localDefinitionNumber": number, **keys}


def sigma_layer(top, bottom):
    first = {"scaleFactorOfFirstFixedSurface": 2, "scaledValueOfFirstFixedSurface": top}
    second = {"scaleFactorOfSecondFixedSurface": 2, "scaledValueOfSecondFixedSurface": bottom}
    return {"typeOfFirstFixedSurface": 104, "typeOfSecondFixedSurface": 104, **first, **second}


def from_the_ground(surface_type):
    top = {"scaleFactorOfSecondFixedSurface": 0, "scaledValueOfSecondFixedSurface": 1000}
    return {"typeOfFirstFixedSurface": 1, "typeOfSecondFixedSurface": surface_type, **top}


def drafted(directory, messages):
    (directory / "all.grib").write_bytes(b"".join(messages))
    vmdp("init", directory / "all.grib", "-o", directory / "draft.yaml")
    return direct(directory / "draft.yaml").state.isel(grid_index=0)


@pytest.mark.parametrize(
    ("products", "words"),
    [
        ([wavelength(550), wavelength(1064), wavelength(550, 8)], ["550e-9", "1.064e-6", "5.5e-6"]),
        ([product(0), product(15, statisticalProcess=0), product(15, statisticalProcess=2)], []),
        ([product(6, percentileValue=10), product(1)], []),
        ([product(57, modeNumber=1), product(57, modeNumber=2)], ["_1", "_2"]),
        ([{"typeOfGeneratingProcess": 2}, {"typeOfGeneratingProcess": 7}], []),
        ([local(24, channelNumber=5), local(24, channelNumber=9)], ["_5", "_9"]),
        ([local(1, marsType="an"), local(1, marsType="4i")], ["_an", "_4i"]),
        ([from_the_ground(102), from_the_ground(103)], ["_102", "_103"]),
        ([{"shortName": "ustm", "uvRelativeToGrid": flag} for flag in (0, 1)], ["_0", "_1"]),
        ([{"shortName": "wdir", "uvRelativeToGrid": flag} for flag in (0, 1)], ["_0", "_1"]),
        ([sigma_layer(*ends) for ends in ((33, 100), (44, 100), (72, 94), (44, 72))], ["0.33", "0.72"]),
    ],
)
def test_other_products_are_other_features(tmp_path, products, words):
    state = drafted(tmp_path, [message(np.full(20, number), **keys) for number, keys in enumerate(products)])
    assert sorted(state.values[0]) == list(range(len(products)))
    assert all(any(name.endswith(word) for name in state.state_feature.values) for word in words)


@pytest.mark.parametrize(
    "products",
    [
        [wavelength(550), wavelength(55, 8)],
        [
            {"typeOfGeneratingProcess": 0, "typeOfProcessedData": "an", "generatingProcessIdentifier": 1},
            {"typeOfGeneratingProcess": 2, "typeOfProcessedData": "fc", "hoursAfterDataCutoff": 3},
        ],
        [
            local(1, shortName="t", experimentVersionNumber="0001"),
            local(36, shortName="t", experimentVersionNumber="0005", marsStream="scda"),
            local(1, edition=2, shortName="t", **product(1)),
        ],
    ],
)
def test_how_a_field_was_made_does_not_count(tmp_path, products):
    messages = [message(np.full(20, hour), dataTime=100 * hour, **keys) for hour, keys in enumerate(products)]
    assert drafted(tmp_path, messages).values.tolist() == [[hour] for hour in range(len(products))]


def test_layers_of_pressure_are_all_in_hectopascals(tmp_path):
    def layer(top, bottom):
        keys = {"scaledValueOfFirstFixedSurface": top, "scaledValueOfSecondFixedSurface": bottom}
        types = {"typeOfFirstFixedSurface": 100, "typeOfSecondFixedSurface": 100}
        factors = {"scaleFactorOfFirstFixedSurface": 0, "scaleFactorOfSecondFixedSurface": 0}
        return message(np.full(20, top), **types, **factors, **keys)

    state = drafted(tmp_path, [layer(50, 80), layer(5000, 8000)])
    assert state[0].to_series().to_dict() == {"t_0.5": 50, "t_50.0": 5000}


@pytest.mark.parametrize(
    ("lead", "unit", "length", "ends"),
    [
        (0, 3, 1, ["2020-02-01", "2020-03-01", "2020-04-01"]),  # means of a month
        (24, 1, 12, ["2020-01-02", "2020-02-02", "2020-03-02"]),  # NDFD's lead time is that of the end
    ],
)
def test_a_period_ends_when_its_message_says(tmp_path, lead, unit, length, ends):
    def mean(number, end):
        period = {"forecastTime": lead, "indicatorOfUnitForTimeRange": unit, "lengthOfTimeRange": length}
        parts = zip(("year", "month", "day", "hour"), [*map(int, end.split("-")), 0], strict=True)
        stated = {f"{part}OfEndOfOverallTimeInterval": value for part, value in parts}
        return message(np.full(20, number), **product(8, month=number + 1, **period, **stated))

    state = drafted(tmp_path, [mean(number, end) for number, end in enumerate(ends)])
    np.testing.assert_array_equal(state.time, np.array(ends, "M8[ns]"))
    assert state.values.tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("numbers", "expected"), [((1, 1, 2, 2), [[1, 3], [0, 2]]), ((1, 2, 3, 4), [[0, 1, 2, 3]])]
)
def test_opposite_perturbations_are_apart_if_they_share_a_number(tmp_path, numbers, expected):
    members = (
        product(1, typeOfEnsembleForecast=2 + place % 2, perturbationNumber=number)
        for place, number in enumerate(numbers)
    )
    state = drafted(tmp_path, [message(np.full(20, place), **keys) for place, keys in enumerate(members)])
    assert state[0].sortby("state_feature").transpose("state_feature", ...).values.tolist() == expected
