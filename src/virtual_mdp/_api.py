"""The public functions. Each imports what it needs, so that importing the package costs nothing."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import xarray as xr

    from ._commands.reports.report import Report

#: The path or URL of a config or a dataset, or a virtual or an mdp config as a mapping.
ConfigLike: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]


def open_dataset(config: ConfigLike) -> "xr.Dataset":
    """Open a datastore lazily, laid out as a mllam-data-prep dataset.

    `config` is a virtual config, an mdp config, a neural-lam config, or a dataset. Here and in every
    other function, the first two may be mappings. Opening reads metadata and coordinates and writes nothing.
    The arrays' dimensions are in neural-lam's order:
    `(time, [ensemble_member,] grid_index, <category>_feature)`. Statistics that a view cannot inherit,
    such as `diff_std` at another time step, are absent until `build` has computed them.
    """
    from ._datastore.opening import open_datastore
    from ._reading.lazy_dataset import to_dataset

    return to_dataset(open_datastore(config).warn().described_plan)


def load_virtual_dataset_subset(source_dataset_config: ConfigLike, **subsetting: Any) -> "xr.Dataset":
    """Open a view without writing a config: the keywords are the keys of `subsetting`.

    It has no build, so it lacks the statistics that it cannot inherit, such as `diff_std` at another time
    step. For those, write the view as a config and `build` it.

    >>> load_virtual_dataset_subset("danra.datastore.yaml", state_feature=["u10m", "v10m"])  # doctest: +SKIP
    """
    from ._datastore.config_loading import reference_to
    from ._datastore.keywords import view_from_python
    from ._datastore.opening import open_config
    from ._reading.lazy_dataset import to_dataset

    config = view_from_python(reference_to(source_dataset_config), subsetting)
    return to_dataset(open_config(config).warn().described_plan)


def to_gridded(dataset: "xr.Dataset", *, state: Any = None, physical: bool = False) -> "xr.Dataset":
    """Give a lazy variable for each feature, over `(time, ..., y, x)` and with its units.

    `dataset` is laid out as mdp's, and may be a selection of one. A cutout gives its interior. Cells that a
    mask has left out are NaN. A name that occurs twice gets its category before it, as in `forcing_t2m`.
    The coordinate `crs` is a CF grid mapping, where the projection is known and fits the points.

    `physical` undoes the transforms, and leaves out the statistics of transformed features. An unstructured
    grid then stays over `grid_index`.

    `state` is a model's output, to be given in place of the dataset's arrays: a numpy array, a torch tensor
    or a DataArray over `(..., grid_index, state_feature)`. It is in the units of `dataset.state`, and **not
    standardised**. Unnamed leading axes are those of `dataset.state` if they have the same shape, and
    else `step` or `(sample, step)`.
    """
    import xarray as xr

    from ._core.errors import ConfigError
    from ._gridding.gridded import to_gridded

    if not isinstance(dataset, xr.Dataset):
        raise ConfigError(
            f"Expected an xarray Dataset, but got {type(dataset).__name__}.",
            "Pass what `open_dataset` returns, or a selection of that.",
        )
    return to_gridded(dataset, state, physical)


def draft(sources: ConfigLike | Iterable[str | os.PathLike[str]]) -> dict[str, Any]:
    """Draft a config as `vmdp init` does, and return it as a plain dict. No file is written.

    Source files, globs and directories get an mdp config, and a dataset or a config gets a view of all of it.
    Paths may be relative to the working directory. What the file would say in comments, such as the variables
    that were left out and the kinds that are open, comes as a warning.
    """
    from ._commands.drafting.init import draft

    return draft(sources)


def info(config: ConfigLike) -> "Report":
    """Describe a datastore or a `.ckpt` file, as `vmdp info` does.

    The result prints as the command's table. It is a dict of what `--json` gives, whose keys are attributes
    too, as in `info(config).features`.
    """
    from ._commands.reports.info import info

    return info(config)


def audit(
    config: ConfigLike, *, plot: str | os.PathLike[str] | None = None, scheduler: Any = None
) -> "Report":
    """Find NaN, sentinels, spikes, stuck fields and gaps, as `vmdp audit` does.

    The result is like that of `info`. Its `findings` are empty if all is well, and its `view` has the keys of
    a view without the bad fields. `plot` is a file in which to draw each feature's range over time.
    """
    from pathlib import Path

    from ._commands.reports.audit import audit

    picture = None if plot is None else Path(_path_text(plot, "plot")).expanduser().absolute()
    return audit(config, picture, scheduler)


def build(config: ConfigLike, scheduler: Any = None, *, force: bool = False) -> None:
    """Do and store a config's costly work: statistics, stored features, and references to source files.

    It redoes only what changed since the last build, in the config or in the data. `force` trusts no earlier
    build and no cache. `scheduler` is a Dask scheduler's address or a `distributed.Client`; by default the
    work runs on this machine. A mapping is built in the cache, unless it has a `build_path`.

    Once an mdp config is built, the build opens in place of any copy that mdp wrote. Its `diff_std` and the
    points of its `domain_cropping` may differ from the copy's.
    """
    from ._building.session import build
    from ._datastore.config_loading import each_datastore

    for path in each_datastore(config):
        build(path, scheduler, force, for_anemoi=True)


def export(
    config: ConfigLike,
    target: str | os.PathLike[str],
    format: str | None = None,
    copy_cut_chunks: bool = False,
    *,
    overwrite: bool = False,
    chunks: Mapping[str, int] | None = None,
    shards: Mapping[str, int] | None = None,
    codec: str | None = None,
    scheduler: Any = None,
) -> str:
    """Write a datastore in a form that opens without virtual-mdp, and return the Python that opens it.

    `format` is `kerchunk`, `icechunk`, `linked`, `linked-unsafe` or `copy`; by default it follows the
    target's suffix.
    The first three refer to the base's chunks, and stop where the selection cuts through one unless
    `copy_cut_chunks` is set. `chunks`, `shards` (sizes by dimension) and `codec` are for `copy`.
    """
    from ._exports.export import Options, export

    options = Options(format, copy_cut_chunks, overwrite, chunks, shards, codec)
    return export(config, _path_text(target, "target"), options, scheduler).code


def _path_text(given: object, argument: str) -> str:
    from ._core.errors import ConfigError

    if not isinstance(given, str | os.PathLike):
        raise ConfigError(
            f"`{argument}` takes the path to write to, but got {type(given).__name__}.",
            "Pass a str or a Path.",
        )
    return os.fsdecode(given)
