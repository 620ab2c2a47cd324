"""Reading neural-lam's config for `kind: virtual-mdp`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from neural_lam.config import NeuralLAMConfig
from neural_lam.datastore import DATASTORES, init_datastore

from .._config.dataclass_keys import check_dataclass_keys
from .._config.loading import KIND, datastore_selection
from .._config.mdp_config import entries
from .._config.yaml_text import plain, read_yaml
from .._core.errors import ConfigError, in_file, suggest


class Selection(NamedTuple):
    """A neural-lam config, and the datastore that it chooses."""

    path: Path
    document: Mapping[str, Any]
    kind: str
    target: Path
    inline: Mapping[str, Any]


def read_selection(config_path: str) -> Selection:
    """Only the config is read: under `kind: mdp`, opening the datastore may write a full copy."""
    path = Path(config_path).expanduser().absolute()
    document = read_yaml(path)
    with in_file(path):
        if "datastore" not in document:
            raise ConfigError(
                "has no `datastore` key, so it is not a neural-lam config.",
                f"Give a file with `datastore: {{kind: {KIND}, config_path: ...}}`.",
            )
        target, inline = datastore_selection(document, path)
        kind = str(entries(document, "datastore").get("kind"))
        if kind not in DATASTORES:
            raise ConfigError(f"datastore.kind is '{kind}'.", f"{suggest(kind, DATASTORES)}")
    return Selection(path, document, kind, target, inline)


def load_config_and_datastore(config_path: str, stock_loader: Callable[[str], Any]) -> Any:
    path, document, kind, target, inline = read_selection(config_path)
    with in_file(path):
        if kind != KIND and path.is_symlink():
            # neural-lam looks for the datastore only beside the link.
            return NeuralLAMConfig.from_yaml_file(path), init_datastore(kind, target)
        if kind != KIND:
            return stock_loader(config_path)
        # neural-lam would drop a mistyped key, and train without it.
        stock = {**plain(document), "datastore": {"kind": KIND, "config_path": str(target)}}
        check_dataclass_keys(stock, NeuralLAMConfig)
        try:
            config = NeuralLAMConfig.from_dict(stock)
        except Exception as error:
            raise ConfigError(f"neural-lam does not accept its `training` section: {error}") from error
    return config, DATASTORES[KIND](path if inline else target)
