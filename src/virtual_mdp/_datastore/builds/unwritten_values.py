"""Finding the variables that hold NetCDF's default fill value, or invalid values, where a Plan reads.

Only those are masked. The others keep their dtype and the quickest way to be read, and exports can refer
to their chunks.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from ..._codecs.packing import Packing
from ..._core.arrays import Array
from ..._core.errors import ConfigError
from ..._formats.cf.default_fill import UnwrittenValueError
from ..._formats.file_series import FileSeries, SeriesName
from ..._integrity.chunks.working_ledger import WorkingLedger
from ..._plan.chunking.stored_arrays import Source
from ..._plan.features import Feature, Stored, stored_runs
from ..._plan.plan import Plan, all_features
from ..._reading.batches import batchings
from ..._reading.reader import Reader
from ..._statistics.cached_moments import Question, summarise
from ..._statistics.moments import MAX, MIN


def file_series_of(plan: Plan) -> list[FileSeries]:
    sources = dict.fromkeys(run.source for run in stored_runs(all_features(plan)))
    return [source for source in sources if isinstance(source, FileSeries)]


def doubtful_series(plan: Plan) -> list[FileSeries]:
    """List the variables that would give the default fill value as data, if they held it."""
    return [series for series in file_series_of(plan) if series.refused or series.unmasked_spans()]


def series_to_mask(plan: Plan, ledger: WorkingLedger) -> set[SeriesName]:
    """Name the variables that hold the default fill value, or an invalid one, where the Plan reads.

    Only fields whose minimum and maximum allow it are searched. Those are cached, and the statistics need
    them anyway.
    """
    found = set()
    spans = {series: series.unmasked_spans() for series in doubtful_series(plan)}
    questions = [
        _of_every_field(reader, partial(_steps_that_reach, spans))
        for reader in _doubtful_readers(plan, fill_missing=not plan.requests)
    ]
    try:
        answers = summarise(plan, [*questions, *_on_what_is_derived(plan, spans)], ledger)
    except ConfigError:
        # A function may fail on just the values that are to be masked.
        answers = summarise(plan, questions, ledger)
    for (reader, _, _), by_feature in zip(questions, answers, strict=False):
        for feature, steps in zip(reader.features, by_feature, strict=True):
            name = _series_of(feature).name
            if name not in found and _holds_default_fill(replace(reader, features=(feature,)), steps):
                found.add(name)
    return found


def _of_every_field(
    reader: Reader, summary_of: Callable[[Feature, Mapping[int, Array]], Array]
) -> Question[Array]:
    return Question(reader, [(0, np.arange(reader.features[0].length))], summary_of)


def _on_what_is_derived(plan: Plan, doubtful: Container[Source]) -> Iterator[Question[Array]]:
    """Have what is derived from doubtful variables measured too, while their chunks are at hand."""
    for name, category in plan.categories.items() if plan.requests else ():
        derived = [
            feature
            for feature in category.features
            if not feature.store
            and any(run.operands for run in feature.runs)
            and any(run.source in doubtful for run in stored_runs([feature]))
        ]
        if derived:
            yield _of_every_field(Reader.of(plan, name, derived), lambda *_: np.empty(0))


def holds_default_fill(plan: Plan) -> bool:
    """Tell whether the Plan reads any such value, by reading the doubtful variables whole with no cache."""
    return any(
        _holds_default_fill(reader, np.arange(reader.features[0].length))
        for reader in _doubtful_readers(plan, fill_missing=True)
    )


def refusing_default_fill(plan: Plan, rescanned: Plan) -> Plan:
    """Make reads raise UnwrittenValueError at such values. `rescanned`, a new scan, says which they are."""
    maskings = {series.name: series.unused_maskings() for series in doubtful_series(rescanned)}
    doubtful = {series: maskings[series.name] for series in file_series_of(plan) if series.name in maskings}
    return plan.map_features(_refusal(doubtful))


def _refusal(maskings: Mapping[FileSeries, Mapping[int, Packing]]) -> Callable[[Feature], Feature]:
    """Return a change to features, after which their reads raise at what only these `maskings` would mask."""
    refusing: dict[Source, Source] = {
        series: replace(series, refused=by_file) for series, by_file in maskings.items()
    }
    return lambda feature: feature.map_stored(
        lambda run: replace(run, source=refusing.get(run.source, run.source))
    )


def _doubtful_readers(plan: Plan, fill_missing: bool) -> Iterator[Reader]:
    """Yield readers of the doubtful variables themselves, also where only derived variables take them."""
    doubtful = set(doubtful_series(plan))
    for name, category in plan.categories.items():
        reader, by_dims = Reader.of(plan, name), dict[tuple[object, ...], list[Feature]]()
        for feature in category.features:
            # A direct datastore's feature has at most one run.
            operands = [operand for run in feature.runs for operand in run.operands.values()]
            for source in operands or [feature]:
                run = next(iter(source.runs), None)
                if isinstance(run, Stored) and run.source in doubtful:
                    run = replace(run, fill_missing=run.fill_missing or fill_missing)
                    by_dims.setdefault((source.dims, source.dtype), []).append(replace(source, runs=(run,)))
        for features in by_dims.values():
            sizes = {dim: plan.size(dim) for dim in features[0].dims}
            yield replace(reader, features=tuple(features), sizes=sizes)


def _series_of(feature: Feature) -> FileSeries:
    source = next(stored_runs([feature])).source
    assert isinstance(source, FileSeries)
    return source


def _steps_that_reach(
    spans: Mapping[FileSeries, list[tuple[float, float]]], feature: Feature, moments: Mapping[int, Array]
) -> Array:
    """Return the time steps with a field whose range reaches into one of the spans that mean "missing"."""
    lowest, highest = moments[0][..., MIN], moments[0][..., MAX]
    reaches = np.zeros(lowest.shape, bool)
    for start, end in spans[_series_of(feature)]:
        reaches |= (highest >= start) & (lowest <= end)
    return np.flatnonzero(reaches.reshape(len(reaches), -1).any(1))


def _holds_default_fill(reader: Reader, steps: Array) -> bool:
    if not len(steps):
        return False
    along, doubtful = reader.features[0].along, map(_series_of, reader.features)
    refusing = _refusal({series: series.refused or series.unused_maskings() for series in doubtful})
    reader = replace(reader, features=tuple(map(refusing, reader.features)))
    try:
        for batching in batchings([reader]):
            for batch in batching.batches(steps):
                batching.readers[0].read({along: batch} if along else None)
    except UnwrittenValueError:
        return True
    return False
