"""Reading neural-lam's config for `kind: virtual-mdp`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from neural_lam.config import NeuralLAMConfig
from neural_lam.datastore import DATASTORES, init_datastore
from neural_lam.datastore.base import BaseDatastore

from .._config.dataclass_keys import check_dataclass_keys
from .._config.loading import KIND, datastore_selection
from .._config.mdp_config import entries
from .._config.yaml_text import read_yaml
from .._config.yaml_values import plain
from .._core.errors import ConfigError, in_file, suggest

ConfigAndDatastore: TypeAlias = tuple[NeuralLAMConfig, BaseDatastore]


class DatastoreChoice(NamedTuple):
    """A neural-lam config, and the datastore that it chooses."""

    path: Path
    document: Mapping[str, Any]
    kind: str
    datastore_config: Path
    inline_keys: Mapping[str, Any]  # such as `subsetting`, written in neural-lam's config itself


def read_datastore_choice(config_path: str) -> DatastoreChoice:
    """Read the config without opening its datastore, which under `kind: mdp` may write a full copy."""
    path = Path(config_path).expanduser().absolute()
    document = read_yaml(path)
    with in_file(path):
        if "datastore" not in document:
            raise ConfigError(
                "has no `datastore` key, so it is not a neural-lam config.",
                f"Give a file with `datastore: {{kind: {KIND}, config_path: ...}}`.",
            )
        datastore_config, inline_keys = datastore_selection(document, path)
        kind = str(entries(document, "datastore").get("kind"))
        if kind not in DATASTORES:
            raise ConfigError(f"datastore.kind is '{kind}'.", suggest(kind, DATASTORES))
    return DatastoreChoice(path, document, kind, datastore_config, inline_keys)


def load_config_and_datastore(
    config_path: str, stock_loader: Callable[[str], ConfigAndDatastore]
) -> ConfigAndDatastore:
    """Take the place of neural-lam's function of this name, leaving other kinds to `stock_loader`."""
    path, document, kind, datastore_config, inline_keys = read_datastore_choice(config_path)
    with in_file(path):
        if kind != KIND and path.is_symlink():
            # neural-lam looks for the datastore only beside the link.
            return NeuralLAMConfig.from_yaml_file(path), init_datastore(kind, datastore_config)
        if kind != KIND:
            return stock_loader(config_path)
        # neural-lam would drop a mistyped key, and train without it.
        stock_document = {
            **plain(document),
            "datastore": {"kind": KIND, "config_path": str(datastore_config)},
        }
        check_dataclass_keys(stock_document, NeuralLAMConfig)
        try:
            config = NeuralLAMConfig.from_dict(stock_document)
        except Exception as error:
            raise ConfigError(
                f"neural-lam does not accept its `training` section: {error}", "Correct that section."
            ) from error
    return config, DATASTORES[KIND](path if inline_keys else datastore_config)
