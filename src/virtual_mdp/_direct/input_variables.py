"""The variables of one input, each lined up across the input's files when it is first asked for."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from .._config.mdp_config import MdpConfig
from .._core import times
from .._core.errors import ConfigError, listing, suggest
from .._formats.cf.default_fill import masked
from .._formats.file_series import FileSeries, SeriesName
from .._formats.scan import FRAME, PRESENT
from .._operations.spatial.adoption import with_points
from .._plan.features import GRID, LEAD
from .._plan.geography import find_lat_lon
from .._storage.urls import redact
from .build_index import BuildIndex
from .parsed_config import ParsedConfig, mapped_dims, scan_request, time_dim_of
from .range_selection import InputSelection, Levels, input_ranges, renamed_ranges
from .series.lining_up import LinedUp, Rules, line_up
from .series.parts import Part, part_of
from .sources.points_file import adopted_points
from .sources.scanning import Scanner
from .sources.source_files import FoundFile


class InputVariables:
    def __init__(
        self,
        config: MdpConfig,
        parsed: ParsedConfig,
        name: str,
        found: Sequence[FoundFile],
        scanner: Scanner,
        directory: Path,
        to_mask: Collection[SeriesName],
    ) -> None:
        """Scan the files that were `found` for the input `name`, and write their list to `directory`.

        `to_mask` are the variables that hold NetCDF's default fill value.
        """
        self.name, self.config, self.output = name, parsed.inputs[name], parsed.output
        self.time_dim, self.keys = time_dim_of(parsed), config.input_keys(name)
        self.request = scan_request(self.config, self.keys, self.time_dim)
        self.ranges, self._to_mask = input_ranges(self.config, self.output), to_mask
        self.fills_holes = config.keys.missing_chunks == "fill"

        self._files = BuildIndex(config, directory).file_list(name)
        scanned = scanner.scan(name, found, self._files.options, self.request)
        self._files.write(
            [
                file.record._replace(scan_checksum=result.scan_checksum)
                for file, result in zip(found, scanned, strict=True)
            ]
        )
        self._file_names = [redact(file.location) for file in found]
        self._scans = [result.scan for result in scanned]
        self._points = adopted_points(config, name, scanner)

        grid = self.config.dim_mapping.get(GRID)
        self._rules = Rules(
            along=self.request.time,
            mapped=frozenset((*self.request.frame_dims, *self.request.level_dims)),
            listed=frozenset(self.config.dims),
            grid_dims=frozenset(mapped_dims(grid)) if grid else None,
            duplicates=self.keys.duplicate_times,
            fills_holes=self.fills_holes,
            needs_all_messages=self.output.splitting is not None,
        )
        self._parts: dict[str, list[Part]] = {}
        self._lined_up: dict[tuple[str, str], LinedUp] = {}
        self._series: dict[int, FileSeries] = {}

    @property
    def key(self) -> str:
        return f"inputs.{self.name}"

    @property
    def files_text(self) -> str:
        """Names the files in a message."""
        first, *others = self._file_names
        return f"{first} and {len(others)} more files" if others else first

    def levels_of(self, name: str) -> Levels:
        """Return the levels that the config selects of a variable. A plain list of `variables` has none."""
        variables = self.config.variables
        return (variables.get(name) or {}) if isinstance(variables, dict) else {}

    def labels_of(self, name: str) -> set[str]:
        """Name the dimensions and coordinates that any file has for a variable."""
        return {
            label for part in self._parts_of(name) for label in (*part.variable.sizes, *part.variable.coords)
        }

    @property
    def labels(self) -> set[str]:
        """Name the dimensions and coordinates of the files, and of all the variables that are taken."""
        taken = [
            name for name in self.request.operands if any(name in scan.variables for scan in self._scans)
        ]
        names = (*self.request.variables, *taken, FRAME)
        return {label for name in names for label in self.labels_of(name)} - {PRESENT}

    @functools.cached_property
    def frame(self) -> xr.Dataset:
        """The selected coordinates on the dimensions that the input renames or stacks."""
        wanted = self.request.frame_dims
        # A variable's own coordinates spare a look at files that the config has no use for.
        name = next(
            (name for name in self.request.variables if self.labels_of(name).issuperset(wanted)), FRAME
        )
        coords = self.lined_up(name, self.levels_of(name)).coords
        needed = {dim for label in wanted if label in coords.coords for dim in coords[label].dims}
        return coords.drop_dims([dim for dim in coords.dims if dim not in needed and dim not in wanted])

    def check_keys(self) -> None:
        """Compare the config's `attributes` with the files', and refuse a key that would have no effect."""
        for file_name, scan in zip(self._file_names, self._scans, strict=True):
            for name, expected in (self.config.attributes or {}).items():
                if scan.attrs.get(name) != expected:
                    found = repr(scan.attrs[name]) if name in scan.attrs else "no such attribute"
                    raise ConfigError(
                        f"{self.key}.attributes.{name} is {expected!r}, but {file_name} has {found}.",
                        "Check that it is the right file, or change the expected value.",
                    )
        frames = [frame for scan in self._scans for frame in scan.variables[FRAME]]
        if self.request.filter_by_keys and frames and not any(frame.grid_keys for frame in frames):
            raise ConfigError(
                f"{self.key}.filter_by_keys chooses GRIB messages, and {self.files_text} has none.",
                "Remove the key. To choose among other data, use `variables` and `coord_ranges`.",
            )

    def lined_up(self, name: str, levels: Levels) -> LinedUp:
        """Return the variable with the input's and the output's ranges applied, and these levels."""
        key = (name, repr(levels))
        if key not in self._lined_up:
            self._lined_up[key] = self._line_up(name, levels)
        return self._lined_up[key]

    def placed_by_projection(self) -> list[tuple[str, Part]]:
        """List the variables lined up so far that lack latitudes and longitudes, with their first parts."""
        return [
            (name, self._parts_of(name)[0])
            for (name, _), lined_up in self._lined_up.items()
            if not find_lat_lon(lined_up.coords.variables)
        ]

    def step_in_files(self, name: str) -> int | None:
        """Return the variable's usual step in time, or between lead times, before any was left out."""
        leads = self.config.dim_mapping.get(LEAD)
        dim = str(leads.dim if leads else self.request.time)
        ticks = []
        for labels in (part.coords[dim] for part in self._parts_of(name) if dim in part.coords):
            moments = (
                labels.data
                if times.is_dates(labels.data)
                else times.as_durations(labels.data, labels.attrs.get("units"))
            )
            if moments is None:
                return None
            ticks.append(times.ticks(moments).ravel())
        return times.usual_step(np.unique(np.concatenate(ticks))) if ticks else None

    def series(self, name: str, lined_up: LinedUp) -> FileSeries:
        """Return what a run reads the variable from. The first call for it writes its index."""
        if id(lined_up) not in self._series:
            self._series[id(lined_up)] = self._write_series(name, lined_up)
        return self._series[id(lined_up)]

    def _parts_of(self, name: str) -> list[Part]:
        if name not in self._parts:
            files = enumerate(zip(self._file_names, self._scans, strict=True))
            is_masked = SeriesName(self._files.index.name, self._series_label(name)) in self._to_mask
            self._parts[name] = [
                part_of(
                    number,
                    file_name,
                    masked(variable) if is_masked else variable,
                    self.request.time,
                    as_dates=self.time_dim == "time",
                )
                for number, (file_name, scan) in files
                for variable in scan.variables.get(name, ())
            ]
        if not self._parts[name]:
            raise self._lacking(name)
        return self._parts[name]

    def _lacking(self, name: str) -> ConfigError:
        if name == FRAME:
            return ConfigError(
                f"{self.key}.filter_by_keys keeps no message of {self.files_text}.", "Correct it."
            )
        for file_name, scan in zip(self._file_names, self._scans, strict=True):
            if name in scan.refused:
                return ConfigError(f"{file_name}: {scan.refused[name]}.", "Correct it.", where=self.key)
        remedy = suggest(name, dict.fromkeys(known for scan in self._scans for known in scan.names))
        if groups := dict.fromkeys(group for scan in self._scans for group in scan.groups):
            remedy += f" For a variable in a group, set `group` to one of: {listing(groups)}."
        return ConfigError(f"{self.key} needs the variable '{name}', which {self.files_text} lacks.", remedy)

    def _line_up(self, name: str, levels: Levels) -> LinedUp:
        parts = self._parts_of(name)
        renamed = renamed_ranges(self.config, self.output)
        selection = InputSelection(self.ranges, renamed, levels, f"variables.{name}", self.files_text)
        try:
            lined_up = line_up(parts, self._rules, selection, None if name == FRAME else name)
            coords = self._with_points(lined_up)
            coords = selection.apply(coords, lined_up.tiled, self.request.level_dims, self.request.time)
        except ConfigError as error:
            raise error.within(self.key) from None
        return replace(lined_up, coords=coords)

    def _with_points(self, lined_up: LinedUp) -> xr.Dataset:
        grid_dims = [dim for dim in lined_up.dims if dim in (self._rules.grid_dims or ())]
        if self._points is None or not grid_dims:
            return lined_up.coords
        return with_points(lined_up.coords, grid_dims, self._points)

    def _series_label(self, name: str) -> str:
        """Name a variable within its input. In GRIB, its dims and filter choose among those of one name."""
        label, filter_by_keys = f"{name} over {sorted(self.config.dims)}", self.request.filter_by_keys
        return f"{label} with {filter_by_keys}" if filter_by_keys else label

    def _write_series(self, name: str, lined_up: LinedUp) -> FileSeries:
        # Indexes are numbered, because a variable's name need not be a valid file name.
        index = self._files.index.with_name(f"{self._files.index.stem}-variable-{len(self._series)}.npz")
        series_axes = tuple(map(lined_up.dims.index, lined_up.tiled))
        series = FileSeries(self._files, index, self._series_label(name), lined_up.dims, series_axes)
        series.write(lined_up.members, lined_up.cells)
        return series
