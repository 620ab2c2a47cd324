"""Naming a config that was given in Python, as a mapping.

It counts as a file in the working directory, though none is written. So all that holds for a file's relative
paths holds for it too. The name of that file tells it from every other mapping, and is that of its build.
"""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from .._config.mdp_config import MdpConfig, is_mdp_config
from .._config.yaml_values import YamlMapping, YamlValue
from .._core.digests import digest
from .._core.errors import ConfigError
from .._core.text import mapping_name
from .._storage.urls import is_url, redact, without_secrets
from .relocation import stated_locations


def mapping_path(document: YamlMapping, directory: Path) -> Path:
    """Name it by its content and by the places that it reads. A credential may change, and does not count."""
    unnamed, places = directory / mapping_name(""), list(_urls_in(document))
    # A path that cannot be resolved is reported when the config is checked.
    with contextlib.suppress(ConfigError):
        places += stated_locations(document, unnamed)
    content = MdpConfig(unnamed, document).recipe if is_mdp_config(document) else without_secrets(document)
    # The order of the keys matters only below the top.
    spelled = json.dumps(sorted(content.items()))
    return directory / mapping_name(digest(spelled, sorted(map(redact, places)))[:16])


def _urls_in(value: YamlValue) -> Iterator[str]:
    """Yield every URL, such as an endpoint among the `storage_options`."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _urls_in(item)
    elif isinstance(value, str) and is_url(value):
        yield value
