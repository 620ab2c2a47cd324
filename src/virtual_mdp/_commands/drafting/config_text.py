"""Writing the chosen fields down as a commented mdp config."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..._config.yaml_writing import inline_yaml
from ..._core import times
from ..._core.errors import listing
from ..._core.text import jsonable, printable
from ..._formats.cf.coordinates import SUM_OF
from ..._formats.scan import FRAME
from ..._plan.features import Feature
from ..._plan.kinds.pairing import paired
from ..._plan.kinds.settling import recognised_kind
from ..._storage.urls import path_for_config, redact
from .field_choice import Choice
from .kind_comments import kind_comments
from .naming import feature_names, name_formats
from .projection import follows_meridians, projection_lines
from .readings import RUNS, Reading
from .sources import Sources, short_paths

# Where the validation and the test split begin, as shares of the time steps.
_SPLIT_STARTS = (0.7, 0.85)


def config_text(sources: Sources, choice: Choice, output: Path) -> str:
    inputs, fields = _InputWriter(sources, choice, output), [reading.field for reading in choice.readings]
    lines = [
        "# An mllam-data-prep config. `vmdp build` on it reads the sources in place, and stores no copy.",
        *(f"# {printable(note)}" for note in notes_on(sources, choice)),
        "schema_version: v0.6.0",
        "dataset_version: v0.1.0",
        *(["missing_chunks: fill"] if choice.with_holes else []),
        "",
        *_output_lines(choice),
        "",
        "inputs:",
        *inputs.lines(),
        *kind_comments(list(paired(list(inputs.features()))), not follows_meridians(fields[0])),
        *projection_lines(fields, sources),
    ]
    return "\n".join(lines) + "\n"


def notes_on(sources: Sources, choice: Choice) -> list[str]:
    """List what the user should know of a draft: the fields left out, and the guesses that were made."""
    left_out = left_out_lines(sources, choice)
    return [*(["Left out:"] if left_out else []), *(f"  {line}" for line in left_out), *_cautions(choice)]


def left_out_lines(sources: Sources, choice: Choice) -> list[str]:
    names_by_reason: dict[str, list[str]] = {}
    for field, reason in choice.left_out.items():
        names_by_reason.setdefault(reason, []).append(
            f"{field.text} in {redact(sources.locations[min(field.files)])}"
            if field.rivals and not field.filter_by_keys
            else field.text
        )
    scans = (scan for of_group in sources.scans.values() for scan in of_group.values())
    refused = (reason for scan in scans for reason in scan.refused.values())
    return [
        *(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()),
        *(reason.replace("its variable", "the variable", 1) for reason in dict.fromkeys(refused)),
        *sources.unusable,
    ]


def _cautions(choice: Choice) -> Iterator[str]:
    if names := [reading.field.text for reading in choice.readings if reading.duplicates != "error"]:
        yield f"The files repeat some times of {listing(names)}. `duplicate_times` takes the first."
    if names := [reading.field.text for reading in choice.static if _is_guessed_static(reading)]:
        yield f"Taken to be static, from the first file and time step: {listing(names)}."
    if spans := [span for reading in choice.state for span in reading.ranges.values()]:
        yield f"The runs differ in length. `coord_ranges` keeps the shared leads, to {spans[0].end}."
    for reading in choice.state[:1]:
        time = reading.coords[next(iter(reading.renamed.values()))]
        if SUM_OF in time.attrs:
            yield f"The files have no valid time, so it is taken to be {time.attrs[SUM_OF]}."
    if choice.with_holes:
        yield (
            f"The files lack some fields of {listing(choice.with_holes)}. "
            "`missing_chunks` reads those as NaN."
        )


def _is_guessed_static(reading: Reading) -> bool:
    is_dated = any(times.is_dates(labels.data) for labels in reading.field.first.coords.values())
    return is_dated or bool(reading.ranges) or len(reading.field.variables) > 1


def _output_lines(choice: Choice) -> Iterator[str]:
    yield from ("output:", "  variables:")
    if choice.state:
        dims = list(choice.state[0].renamed)
        if RUNS in dims:
            yield "    # Forecasts. For one series instead, rename valid_time to time and select the leads."
        yield f"    state: {inline_yaml([*dims, 'grid_index', 'state_feature'])}"
    if choice.static:
        yield "    static: [grid_index, static_feature]"
    if not choice.state:
        return
    axis = choice.state[0].labels(dims[0])
    yield from (f"  chunking: {{{dims[0]}: 1}}", "  splitting:", f"    dim: {dims[0]}", "    splits:")
    count = len(axis.values)
    test = min(round(_SPLIT_STARTS[1] * count), count - 1)
    validation = min(round(_SPLIT_STARTS[0] * count), test - 1)
    spans = [(0, validation), (validation, test), (test, count)]
    if validation < 1:
        spans = [(0, count)] * 3
        yield "      # There are too few time steps to divide, so each split has them all."
    for name, (start, stop) in zip(("train", "val", "test"), spans, strict=True):
        yield f"      {name}:"
        yield f"        start: {inline_yaml(axis.text(start))}"
        yield f"        end: {inline_yaml(axis.text(stop - 1))}"
        if name == "train":
            yield "        compute_statistics:"
            yield "          ops: [mean, std, diff_mean, diff_std]"
            yield f"          dims: {inline_yaml(['grid_index', *dims])}"


class _InputWriter:
    """Writes the `inputs` of a draft. Fields that are read in the same way share one."""

    def __init__(self, sources: Sources, choice: Choice, output: Path) -> None:
        self._sources, self._choice, self._output = sources, choice, output
        self._stack = list(choice.readings[0].field.grid.sizes)
        self._name_formats = name_formats(choice.readings)

    def lines(self) -> Iterator[str]:
        names: Counter[str] = Counter()
        for target, readings in (("state", self._choice.state), ("static", self._choice.static)):
            together: dict[str, list[Reading]] = {}
            for reading in readings:
                way = (reading.renamed, reading.level, reading.ranges, reading.duplicates)
                source = (
                    reading.field.group,
                    reading.field.filter_by_keys,
                    sorted(reading.field.excluded_files),
                )
                key = repr((way, source, self._name_formats[reading], _lists_levels(reading)))
                together.setdefault(key, []).append(reading)
            for alike in together.values():
                name = f"{target}_{alike[0].level}" if alike[0].level else target
                names[name] += 1
                yield f"  {inline_yaml(name if names[name] == 1 else f'{name}_{names[name]}')}:"
                yield from (textwrap.indent(line, "    ") for line in self._input_lines(alike, target))

    def features(self) -> Iterator[Feature]:
        """Yield the names and kinds that a build will give, in features that have nothing else."""
        for reading, name_format in self._name_formats.items():
            along = next(iter(reading.renamed), None)
            attrs = {key: str(reading.field.first.attrs.get(key, "")) for key in ("units", "long_name")}
            for name in feature_names(reading, name_format):
                kind = reading.kind if reading.kind.name else recognised_kind(name, attrs, reading.kind)
                yield Feature(name, (), np.dtype(float), along, (), attrs, kind=kind)

    def _input_lines(self, readings: Sequence[Reading], target: str) -> Iterator[str]:
        first, sources = readings[0], self._sources
        field, excluded = first.field, first.field.excluded_files
        used = sorted({number for reading in readings for number in reading.field.files} - excluded)
        harmless = [number for number in sources.scans[field.group] if number not in excluded]
        choices = ([sources.locations[number] for number in numbers] for numbers in (used, harmless))
        paths = min((short_paths(files, sources.patterns, self._output) for files in choices), key=len)
        if len(paths) == 1:
            yield f"path: {inline_yaml(paths[0])}"
        else:
            yield from ("path:", *(f"  - {inline_yaml(path)}" for path in paths))
        if field.group:
            yield f"group: {inline_yaml(field.group)}"
        if field.filter_by_keys:
            yield f"filter_by_keys: {inline_yaml(field.filter_by_keys)}"
        if first.duplicates != "error":
            yield f"duplicate_times: {first.duplicates}"
        undeclared = sources.scans[field.group][used[0]].variables[FRAME][0].attrs.get("undeclared", ())
        if not field.group and not field.grid.coords.keys().isdisjoint(undeclared):
            path = path_for_config(sources.locations[used[0]], self._output.parent)
            yield f"coords_from: {inline_yaml(path)}"
        yield f"dims: {inline_yaml([*first.renamed.values(), *filter(None, [first.level]), *self._stack])}"
        if first.ranges:
            yield "coord_ranges:"
            for dim, bounds in first.ranges.items():
                yield f"  {inline_yaml(dim)}: {inline_yaml({'start': bounds.start, 'end': bounds.end})}"
        yield from _variable_lines(readings)
        yield from self._mapping_lines(first, target)
        yield f"target_output_variable: {target}"

    def _mapping_lines(self, reading: Reading, target: str) -> Iterator[str]:
        yield "dim_mapping:"
        for output_dim, dim in reading.renamed.items():
            yield f"  {output_dim}: {inline_yaml({'method': 'rename', 'dim': dim})}"
        yield f"  grid_index: {inline_yaml({'method': 'stack', 'dims': self._stack})}"
        yield from (f"  {target}_feature:", "    method: stack_variables_by_var_name")
        if reading.level:
            yield f"    dims: {inline_yaml([reading.level])}"
        yield f"    name_format: {inline_yaml(self._name_formats[reading])}"


def _lists_levels(reading: Reading) -> bool:
    """Tell whether a draft lists the field's levels. mdp selects only numbers, and takes all named ones."""
    return reading.level is not None and reading.coords[reading.level].dtype.kind in "iuf"


def _variable_lines(readings: Sequence[Reading]) -> Iterator[str]:
    """Write an input's `variables`. Levels are spelled out, so that the user can delete some."""
    yield "variables:"
    for reading in readings:
        attrs, name = reading.field.first.attrs, inline_yaml(reading.field.name)
        words = (attrs.get("long_name") or attrs.get("description"), attrs.get("units"))
        comment = printable(", ".join(str(word) for word in words if word))
        ending = f"  # {comment}" if comment else ""
        if not _lists_levels(reading):
            yield f"  - {name}{ending}"
            continue
        labels = reading.coords[reading.level]
        values = [float(str(value)) if labels.dtype.kind == "f" else value for value in labels.values]
        units = {"units": str(labels.attrs["units"])} if "units" in labels.attrs else {}
        yield f"  {name}:{ending}"
        yield f"    {inline_yaml(reading.level)}: {inline_yaml({'values': jsonable(values), **units})}"
