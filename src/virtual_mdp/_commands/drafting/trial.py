"""Trying a draft as a build will, short of its pass over the data."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..._config.mdp_config import MdpConfig
from ..._config.yaml_text import parse_yaml
from ..._core.errors import DataError, VirtualMDPWarning
from ..._direct.assemble import temporary_plan
from ..._direct.parsed_config import parse
from ..._direct.sources.scanning import Scanner
from ..._direct.sources.source_files import files_by_input
from ..._formats.file_series import FileSeries
from ..._integrity.chunks.damage import DamageSearch
from ..._plan.features import GRID, Stored
from ..._plan.plan import all_features
from ..._reading.reader import Reader


def try_draft(text: str, path: Path, scanner: Scanner) -> list[str]:
    """Raise what a build of this config would. Return the features that need `missing_chunks: fill`.

    Every chunk is looked for, and the first of each feature is decoded.
    """
    config = MdpConfig(path, {**parse_yaml(text), "missing_chunks": "fill"})
    with (
        warnings.catch_warnings(action="ignore", category=VirtualMDPWarning),
        temporary_plan(config, parse(config), files_by_input(config), scanner) as plan,
    ):
        features = {feature.name: feature for feature in all_features(plan)}
        unfilled = [feature.map_stored(_without_filling) for feature in features.values()]
        with_holes = list(dict.fromkeys(damage.feature for damage in DamageSearch().damage(unfilled)))
        filled = [features[name].map_stored(_filled_only_by_nan) for name in with_holes]
        if loss := next(DamageSearch().damage(filled), None):
            raise DataError(next(iter(loss.causes.values())))
        for category in plan.categories:
            reader = Reader.of(plan, category)
            reader.read({dim: range(1) for dim in (*reader.sizes, GRID)})
    return with_holes


def _without_filling(run: Stored) -> Stored:
    return replace(run, fill_missing=False)


def _filled_only_by_nan(run: Stored) -> Stored:
    """Let a run fill its absent chunks only if they read as NaN. Any other fill would pass for data."""
    assert isinstance(run.source, FileSeries)
    arrays = (array for _, array in run.source.arrays())
    return replace(run, fill_missing=all(np.isnan(array.fill_value) for array in arrays))
