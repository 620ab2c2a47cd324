"""The variables of one input, each lined up across the input's files when it is first asked for."""

from collections.abc import Sequence

import xarray as xr

from .._core.errors import ConfigError, suggest
from .._formats.file_series import FileList, FileSeries
from .._formats.scan import FRAME, Scan
from .lining_up import LinedUp, line_up
from .parsed_config import ParsedInput


class InputVariables:
    def __init__(
        self,
        name: str,
        config: ParsedInput,
        time_dim: str | None,
        files: FileList,
        file_names: Sequence[str],
        scans: Sequence[Scan],
    ) -> None:
        """`time_dim` is the output's. `file_names` are for messages, and `scans` are in their order."""
        self.name, self.config, self.time_dim = name, config, time_dim
        self._files, self._file_names, self._scans = files, file_names, scans
        self._lined_up: dict[str, LinedUp] = {}
        self._series: dict[str, FileSeries] = {}

    @property
    def key(self) -> str:
        return f"inputs.{self.name}"

    @property
    def files_text(self) -> str:
        """Names the files in a message."""
        first, others = self._file_names[0], len(self._file_names) - 1
        return f"{first} and {others} more files" if others else first

    @property
    def frame(self) -> xr.Dataset:
        """The files' own coordinates on the dimensions that the input renames or stacks."""
        return self.lined_up(FRAME).coords

    def check_attributes(self) -> None:
        for file_name, scan in zip(self._file_names, self._scans, strict=True):
            for name, expected in (self.config.attributes or {}).items():
                if scan.attrs.get(name) != expected:
                    found = repr(scan.attrs[name]) if name in scan.attrs else "no such attribute"
                    raise ConfigError(
                        f"{self.key}.attributes.{name} is {expected!r}, but {file_name} has {found}.",
                        "Check that it is the right file, or change the expected value.",
                    )

    def lined_up(self, name: str) -> LinedUp:
        if name not in self._lined_up:
            self._lined_up[name] = self._line_up(name)
        return self._lined_up[name]

    def series(self, name: str) -> FileSeries:
        """Return what a run reads the variable from. The first call for a variable writes its index."""
        if name not in self._series:
            self._series[name] = self._write_series(name)
        return self._series[name]

    def _line_up(self, name: str) -> LinedUp:
        members = [
            (number, scan.variables[name])
            for number, scan in enumerate(self._scans)
            if name in scan.variables
        ]
        if not members:
            choices = dict.fromkeys(known for scan in self._scans for known in scan.names)
            raise ConfigError(
                f"{self.key} needs the variable '{name}', which {self.files_text} lacks.",
                suggest(name, choices),
            )
        mapping = self.config.dim_mapping.get(self.time_dim)
        along = mapping.dim if mapping and mapping.method == "rename" else None
        try:
            return line_up(
                members,
                self._file_names,
                along,
                as_dates=self.time_dim == "time",
                variable_name=None if name == FRAME else name,
            )
        except ConfigError as error:
            raise error.within(self.key) from None

    def _write_series(self, name: str) -> FileSeries:
        lined_up, list_path = self.lined_up(name), self._files.index
        # Indexes are numbered, because a variable's name need not be a valid file name.
        index = list_path.with_name(f"{list_path.stem}-variable-{len(self._series)}.npz")
        axis = None if lined_up.along is None else lined_up.dims.index(lined_up.along)
        # In GRIB, the input's dims choose among variables of one name.
        label = f"{name} over {sorted(self.config.dims)}"
        series = FileSeries(self._files, index, label, lined_up.dims, axis)
        series.write(lined_up.members)
        return series
