"""Scanning all inputs of an mdp config and putting their Plan together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .._config.mdp_config import MdpConfig, stacked_dims
from .._formats.file_series import FileList, FileSeries
from .._plan.plan import Plan
from .._storage.urls import redact
from .inputs import InputBuilder, Piece, Shared
from .lining_up import Series
from .merge import merge
from .parsed_config import time_dim_of, wanted_from
from .scanning import Scanner
from .source_files import FoundFile, stated_urls


def file_list(config: MdpConfig, name: str, directory: Path) -> FileList:
    number = list(config.document["inputs"]).index(name)
    return FileList(
        directory / f"input-{number}.npz", config.path, stated_urls(config, name), config.input_options(name)
    )


def assemble(
    config: MdpConfig,
    parsed: Any,
    files: Mapping[str, Sequence[FoundFile]],
    scanner: Scanner,
    directory: Path,
) -> Plan:
    """Writes the index of byte ranges to `directory`. The Plan has no statistics yet, and is not cropped."""
    time_dim, shared = time_dim_of(parsed), Shared()
    by_target: dict[str, list[Piece]] = defaultdict(list)
    for name, source in parsed.inputs.items():
        listed = file_list(config, name, directory)
        scanned = scanner.scan(name, files[name], listed.options, wanted_from(source))
        scans = [result.scan for result in scanned]
        listed.write(
            [
                file.record._replace(testimony=result.testimony)
                for file, result in zip(files[name], scanned, strict=True)
            ]
        )
        builder = InputBuilder(
            name,
            source,
            parsed.output,
            time_dim,
            [redact(file.location) for file in files[name]],
            scans,
            _Registrar(listed, source.dims),
            shared,
            fill_missing=config.keys.missing_chunks == "fill",
            store=not config.input_keys(name).virtual,
        )
        by_target[source.target_output_variable] += builder.pieces()
    return merge(str(config.path), by_target, parsed, time_dim, stacked_dims(config.document))


class _Registrar:
    def __init__(self, files: FileList, dims: Sequence[str]) -> None:
        self._files, self._dims, self._count = files, sorted(dims), 0

    def __call__(self, variable: str, series: Series) -> FileSeries:
        # Numbered, because a variable's name need not be a valid file name.
        index = self._files.index.with_name(f"{self._files.index.stem}-variable-{self._count}.npz")
        self._count += 1
        axis = None if series.along is None else series.dims.index(series.along)
        # In GRIB, the input's dims choose among variables of one name.
        source = FileSeries(self._files, index, f"{variable} over {self._dims}", series.dims, axis)
        source.write(series.members)
        return source
