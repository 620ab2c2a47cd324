"""Making a view's config from the keywords of `load_virtual_dataset_subset`."""

from collections.abc import Mapping
from pathlib import Path

from .._config.label_files import with_absolute_files
from .._config.python_values import as_in_yaml
from .._config.references import BaseReference
from .._views.mapping_paths import mapping_path
from .._views.virtual_config import VirtualConfig, virtual_config
from .config_loading import view_of


def view_from_python(base: BaseReference, subsetting: Mapping[str, object]) -> VirtualConfig:
    keys = as_in_yaml({"subsetting": subsetting}, takes_any_iterable=True)
    if base.document is not None:
        document = {"base_datastore_config_path": base.document, **keys}
        return virtual_config(document, mapping_path(document, Path.cwd()))
    selectors = with_absolute_files(keys["subsetting"], Path.cwd() / "the keywords")
    return view_of(base, selectors, Path(f"the subset of {base.name}"))
