"""Auditing a datastore: getting each feature's moments, and handing them to the rules."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .._core import settings
from .._core.arrays import Array
from .._core.tasks import open_runner
from .._datastore.datastore import Datastore
from .._integrity.chunks.field_ids import FieldIdentifier, Fields
from .._integrity.chunks.working_ledger import WorkingLedger
from .._plan.features import Category, Feature
from .._plan.plan import Plan, all_features
from .._reading.reader import Reader
from .._statistics.cached_moments import Question, look_up, summarise
from .._statistics.moments import Stream
from .._statistics.passes import unbroken_steps
from .._storage.disk.cache import open_cache
from .._storage.urls import is_url
from .audited_values import Audited, before_its_transform
from .findings import FeatureReport, Measured, has_points, report_on


def cache_directories(datastore: Datastore) -> list[Path]:
    """List its own cache, and then those of its bases, where a build or an audit may have left moments."""

    def beside(member: Datastore) -> Path:
        if member.config:
            return member.config.entry
        return Path.cwd() / "remote" if is_url(member.name) else Path(member.name)

    return list(dict.fromkeys(settings.cache_directory(beside(member)) for member in datastore.family()))


def audit(plan: Plan, caches: Sequence[Path], scheduler: object = None) -> list[FeatureReport]:
    """Report on every feature. What the caches lack takes one pass, and is kept in the first of them."""
    questions = []
    for category, unbroken in _categories_with_points(plan):
        orders = (0, 1) if category.features[0].along else (0,)
        needs = [(order, np.flatnonzero(unbroken >= order)) for order in orders]
        summary = partial(_report, plan, category, unbroken)
        questions.append(Question(_physical_reader(plan, category), needs, summary))
    with open_ledger(plan, caches, scheduler) as ledger:
        reports = [report for reports in summarise(plan, questions, ledger) for report in reports]
    for category in plan.categories.values():
        if category.features and not has_points(plan, category):
            reports += _reports_on_single_values(plan, category)
    return reports


def _physical_reader(plan: Plan, category: Category) -> Reader:
    return Reader.of(plan, category.name, [before_its_transform(each).feature for each in category.features])


def _reports_on_single_values(plan: Plan, category: Category) -> Iterator[FeatureReport]:
    """A category without points is small enough to be read whole, and needs no cache."""
    along, values = category.features[0].along, _physical_reader(plan, category).read()
    fields = values[..., None] if along else values[None, ..., None]
    moments = Stream(fields.shape[1:], fields.dtype, highest_order=1).add(fields)
    for column, feature in enumerate(category.features):
        tables = dict(enumerate(moments[..., column, :]))
        yield _report(plan, category, unbroken_steps(plan, along), feature, tables)


def _report(
    plan: Plan, category: Category, unbroken: Array, physical: Feature, tables: Mapping[int, Array]
) -> FeatureReport:
    measured = Measured(np.arange(len(unbroken)), tables[0], tables.get(1, tables[0]), unbroken >= 1)
    feature = category.features[category.names.index(physical.name)]
    return report_on(plan, category, before_its_transform(feature), measured)


def audit_what_is_cached(plan: Plan, caches: Sequence[Path]) -> Iterator[FeatureReport]:
    """Report on the fields whose moments are known, and read no chunk."""
    if not any(cache.is_dir() for cache in caches):
        return
    with open_ledger(plan, caches) as ledger:
        for category, unbroken in _categories_with_points(plan):
            reader = Reader.of(plan, category.name)
            identifier = FieldIdentifier(reader.sizes, reader.features[0].along, ledger)
            for feature in reader.features:
                # An audit leaves the moments of the physical values, and a build those of the transformed.
                forms = [before_its_transform(feature), *([Audited(feature)] if feature.transform else [])]
                cached = [_cached(ledger, identifier.fields(form.feature), unbroken) for form in forms]
                audited, measured = max(zip(forms, cached, strict=True), key=lambda pair: len(pair[1].steps))
                if len(measured.steps):
                    yield report_on(plan, category, audited, measured)


def _cached(ledger: WorkingLedger, fields: Fields, unbroken: Array) -> Measured:
    values, is_known = look_up(ledger.cache, fields, 0)
    changes, has_change = look_up(ledger.cache, fields, 1)
    has_change &= (unbroken >= 1) & np.roll(is_known, 1)
    steps = np.flatnonzero(is_known)
    return Measured(steps, values[steps], changes[steps], has_change[steps])


@contextlib.contextmanager
def open_ledger(plan: Plan, caches: Sequence[Path], scheduler: object = None) -> Iterator[WorkingLedger]:
    """Provide a ledger of the Plan's chunks. It looks in all the `caches`, and writes to the first."""
    with open_cache(caches[0], other_roots=caches[1:]) as cache, open_runner(scheduler) as runner:
        ledger, features = WorkingLedger(cache, runner), all_features(plan)
        ledger.add(features)
        yield ledger


def _categories_with_points(plan: Plan) -> Iterator[tuple[Category, Array]]:
    """Yield each category with points, and how many steps come before each of its steps without a gap."""
    for category in plan.categories.values():
        if category.features and has_points(plan, category):
            yield category, unbroken_steps(plan, category.features[0].along)
