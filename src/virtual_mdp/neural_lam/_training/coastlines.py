"""Maps get coastlines and borders only from files that are at hand, since a node may have no network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cartopy
from cartopy.feature import NaturalEarthFeature
from cartopy.io import Downloader

from ..._core.errors import warn


class _FeatureOnDisk(NaturalEarthFeature):  # type: ignore[misc]
    def geometries(self) -> Any:
        """Return the shapes if their file is on disk, and else warn. Only now is the file's scale known."""
        downloader = Downloader.from_config(
            ("shapefiles", "natural_earth", self.scale, self.category, self.name)
        )
        keys = {"category": self.category, "name": self.name, "resolution": self.scale}
        keys["config"] = cartopy.config
        paths = (downloader.pre_downloaded_path(keys), downloader.target_path(keys))
        if any(path and Path(path).is_file() for path in paths):
            return super().geometries()
        warn(
            "Maps are drawn without the coastlines or borders that cartopy has no files for. To get them, "
            "run `cartopy_feature_download physical cultural` where there is a network, or point "
            "CARTOPY_DATA_DIR at a copy."
        )
        return iter(())


@contextmanager
def without_downloads(axes: Any) -> Iterator[None]:
    """Within the block, Natural Earth features that are added to `axes` use only files on disk."""

    def add_feature(feature: Any, **style: Any) -> Any:
        if isinstance(feature, NaturalEarthFeature):
            feature = _FeatureOnDisk(feature.category, feature.name, feature.scaler, **feature.kwargs)
        return type(axes).add_feature(axes, feature, **style)

    axes.add_feature = add_feature
    try:
        yield
    finally:
        del axes.add_feature
