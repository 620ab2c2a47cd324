"""Writing a virtual config with its numbers as they were typed, since `1.10` or `1e3` may be a name."""

import yaml

from ..._config.yaml_values import Float, YamlValue
from ..._config.yaml_writing import _Dumper


class _DumperAsTyped(_Dumper):
    """YAML 1.1 takes `1e3` for text, so this is not for the configs of mdp and neural-lam."""


_DumperAsTyped.add_representer(
    Float, lambda dumper, number: dumper.represent_scalar("tag:yaml.org,2002:float", number.text)
)


def as_typed(value: YamlValue, is_inline: bool = False) -> str:
    return yaml.dump(
        value,
        Dumper=_DumperAsTyped,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=is_inline,
        width=2**30,
    )
