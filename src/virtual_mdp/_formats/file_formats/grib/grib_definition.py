"""What a GRIB message says that its field is.

Every key that it stores in its product definition, or in its centre's local section, tells fields apart. The
exceptions are listed here, so a kind of product that nobody thought of is never merged with another.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...._core.type_aliases import JsonObject
from .grib_library import UNDEFINED, Handle, library, value_of, values_of

# These keys of a product definition do not tell fields apart by themselves.
_NOT_DEFINING = re.compile(
    r"""
    # The layout of the message.
    section4Length | numberOfSection | productDefinitionTemplateNumber | NV | pv
    # The parameter, level and process, which `grib_variants` compares in a form that both editions share.
    | parameterCategory | parameterNumber | \w+FixedSurface | typeOfGeneratingProcess
    | typeOfStatisticalProcessing
    # The time, the member and the place in a spectrum, which become dimensions.
    | forecastTime | \w+EndOfOverallTimeInterval | \w+TimeRanges? | \w*[tT]imeIncrement
    | indicatorOfUnitForForecastTime | \w+UsedInLocalTime | typeOfEnsembleForecast | perturbationNumber
    | waveDirectionNumber | waveFrequencyNumber
    # How this one run went.
    | backgroundProcess | \w*[gG]eneratingProcessIdentifier | \w+AfterDataCutoff | \w+OfModelVersion
    | wallClock\w+ | numberOfMissingInStatisticalProcess | numberOfRadarSitesUsed
    | numberOfForecastsIn(Ensemble|TheCluster) | ensembleForecastNumbers | NH | NL | totalNumberOfClusters
    | \w+OfStandardDeviation | \w+OfDistanceFromEnsembleMean
    | forecastProbabilityNumber | totalNumberOfForecastProbabilities
    """,
    re.VERBOSE,
)
# Each centre names its local keys in its own way, so those that do not tell fields apart are known by a word.
_NOT_DEFINING_LOCALLY = re.compile(
    r"""
    # The layout of the message.
    section | definition | padding | reserved | spare | flag | numberOf | size$ | count$
    # The time, the member and the place in a spectrum.
    | date | century | year | month | day | hour | minute | second$ | time | step | offset | window | period
    | ^leg | fillup | ^(perturbation|direction|frequency)?number$ | ensemble
    # How this one run went, and where it is archived.
    | version | host | database | suite | mars(Class|Type|Stream) | OfAnalysis | FieldUsed | coupling
    """,
    re.VERBOSE | re.IGNORECASE,
)
_START_OF_A_SECTION = re.compile(r"section(\d)Length")
# In GRIB 1, the local section is what follows this key in section 1.
_LAST_STANDARD_KEY = "decimalScaleFactor"
_LOCAL_SECTION, _PRODUCT_SECTION = 2, 4
_SCALED_VALUE, _SCALE_FACTOR = "scaledValueOf", "scaleFactorOf"


class Definition(NamedTuple):
    """The keys that tell fields apart, with their values. A key with several values has them as one text."""

    product: JsonObject
    #: A message that lacks one of these may still be of the same field.
    optional: JsonObject


def definition_of(handle: Handle) -> Definition:
    product, local = {}, {}
    for section, key in _stored_keys(handle):
        if section == _PRODUCT_SECTION and not _NOT_DEFINING.fullmatch(key):
            product[key] = values_of(handle, key)
        elif section == _LOCAL_SECTION and not _NOT_DEFINING_LOCALLY.search(key):
            local[key] = values_of(handle, key)
    return Definition(_unscaled(product), _unscaled({**local, **_statistics_over_time(handle)}))


def scaled_number(handle: Handle, name: str) -> float | None:
    """Return a number that is stored as an integer and a power of ten, such as `FirstFixedSurface`."""
    return _number(value_of(handle, _SCALED_VALUE + name), value_of(handle, _SCALE_FACTOR + name))


def _number(scaled: int | None, factor: int | None) -> float | None:
    """Return `scaled` / 10**`factor`. Parsing gives the nearest float, which multiplying does not."""
    return None if scaled is None else float(f"{scaled}e{-(factor or 0)}")


def _stored_keys(handle: Handle) -> Iterator[tuple[int | None, str]]:
    """Yield each key with the number of the section that it belongs to in GRIB 2."""
    eccodes, edition, section = library(), value_of(handle, "edition"), None
    iterator = eccodes.codes_keys_iterator_new(handle)
    try:
        eccodes.codes_skip_computed(iterator)
        while eccodes.codes_keys_iterator_next(iterator):
            key = eccodes.codes_keys_iterator_get_name(iterator)
            if start := _START_OF_A_SECTION.fullmatch(key):
                section = int(start[1]) if edition == 2 else None
            yield section, key
            if edition == 1 and key == _LAST_STANDARD_KEY:
                section = _LOCAL_SECTION
    finally:
        eccodes.codes_keys_iterator_delete(iterator)


def _statistics_over_time(handle: Handle) -> dict[str, list[object]]:
    """Describe nested statistics, such as a monthly mean of daily maxima, but for the outer period.

    That one is compared as a `stepRange`.
    """
    if not (statistics := values_of(handle, "typeOfStatisticalProcessing")):
        return {}
    lengths, units = (
        values_of(handle, key)[1:] for key in ("lengthOfTimeRange", "indicatorOfUnitForTimeRange")
    )
    return {"statisticsOverTime": [*statistics, *lengths, *units]}


def _unscaled(stored: dict[str, list[Any]]) -> JsonObject:
    """Join each scaled value with its factor, since producers write the same number in different ways."""
    keys = dict(stored)
    for key in stored:
        name = key.removeprefix(_SCALED_VALUE)
        if name != key and len(keys.get(_SCALE_FACTOR + name, ())) == len(keys[key]):
            numbers = map(_number, keys.pop(key), keys.pop(_SCALE_FACTOR + name))
            keys[name[0].lower() + name[1:]] = list(numbers)
    return {key: _as_one_value(values) for key, values in keys.items()}


def _as_one_value(values: list[object]) -> object:
    shown = [UNDEFINED if value is None else value for value in values]
    return shown[0] if len(shown) == 1 else "/".join(map(str, shown))
