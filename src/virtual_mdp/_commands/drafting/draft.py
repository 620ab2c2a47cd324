"""`vmdp init` on source files: choosing their fields, and trying the draft."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..._core.errors import ConfigError, DataError, listing
from ..._datastore.write_protection import refuse_overlap_with
from ..._direct.sources.scanning import Scanner, temporary_scanner
from ..._storage.urls import redact
from .config_text import config_text, left_out_lines, notes_on
from .field_choice import Choice, choose
from .fields import Field, fields_of
from .readings import Reading
from .sources import Sources, scan_sources
from .trial import try_draft


class Draft(NamedTuple):
    text: str
    summary: str
    notes: list[str]  # on the fields that were left out, and the guesses that were made


def draft_from_sources(given: Sequence[str], output: Path) -> Draft:
    """Draft the config that is to lie at `output`. Nothing is written."""
    with temporary_scanner() as scanner:
        sources = scan_sources(given, scanner)
        refuse_overlap_with([output], sources.locations, "The output")
        choice = _choice_that_builds(sources, output, scanner)
    if not choice.readings:
        reasons = left_out_lines(sources, choice)
        raise ConfigError(
            "\n  ".join([f"No field in {listing(map(redact, given), most=3)} can be used:", *reasons]),
            "Name files that hold numbers on a grid, and that match each other.",
        )
    return Draft(config_text(sources, choice, output), _summary(choice), notes_on(sources, choice))


def _choice_that_builds(sources: Sources, output: Path, scanner: Scanner) -> Choice:
    """Choose again without the fields that fail a trial, until none does."""

    def trial(readings: Sequence[Reading]) -> list[str]:
        return try_draft(config_text(sources, Choice.of(readings), output), output, scanner)

    fields = list(fields_of(sources))
    file_names = [redact(location) for location in sources.locations]
    failed: dict[Field, str] = {}
    while True:
        choice = choose([field for field in fields if field not in failed], file_names)
        choice.left_out.update(failed)
        try:
            return choice._replace(with_holes=trial(choice.readings)) if choice.readings else choice
        except (ConfigError, DataError) as error:
            failed.update(_to_blame(choice.readings, error, trial))


def _to_blame(
    readings: Sequence[Reading], error: ConfigError | DataError, trial: Callable[[Sequence[Reading]], object]
) -> Iterator[tuple[Field, str]]:
    """Find by bisection the fields that make a trial fail, and yield each with its reason."""
    middle, is_explained = len(readings) // 2, False
    for half in (readings[:middle], readings[middle:]) if middle else ():
        try:
            trial(half)
        except (ConfigError, DataError) as own_error:
            is_explained = True
            yield from _to_blame(half, own_error, trial)
    if not is_explained:
        # If each half builds by itself, the first one stays.
        reason = f"it would not build: {error.cause.rstrip('.')}"
        yield from ((reading.field, reason) for reading in readings[middle:])


def _summary(choice: Choice) -> str:
    counts = [
        sum(reading.feature_count for reading in readings) for readings in (choice.state, choice.static)
    ]
    model = choice.readings[0]
    extents = [f"{len(model.labels(dim).values):,} {dim}" for dim in model.renamed]
    over = listing([*extents, model.field.grid.text])
    return f"{counts[0]:,} state and {counts[1]:,} static features, over {over}"
