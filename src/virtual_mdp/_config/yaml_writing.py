"""Writing YAML that reads back the same under YAML 1.1, as mdp and neural-lam read it, and under 1.2."""

import re

import yaml

from .yaml_values import FLOAT, Float, Integer, Unquoted


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


# With this, text is quoted wherever YAML 1.1 or 1.2 would read it as something else.
_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"^{FLOAT.pattern}$"), list("-+.0123456789")
)


def _represent_number(dumper: _Dumper, number: Integer | Float) -> yaml.Node:
    """Write a number as it was spelled, since 1.10 may be a name. 0850 can only be one, and is quoted."""
    if isinstance(number, Float):
        return dumper.represent_scalar("tag:yaml.org,2002:float", number.text)
    return dumper.represent_data(int(number) if str(int(number)) == number.text else number.text)


_Dumper.add_representer(Integer, _represent_number)
_Dumper.add_representer(Float, _represent_number)
_Dumper.add_representer(Unquoted, lambda dumper, text: dumper.represent_str(str(text)))


def dump_yaml(document: object) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False)


def inline_yaml(value: object) -> str:
    """Write a value on one line. Text with a line break takes the second try, with double quotes."""
    for style in (None, '"'):
        text = yaml.dump(
            [value], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30,
            default_flow_style=True, default_style=style,
        )  # fmt: skip
        if len(text.splitlines()) == 1:
            break
    # The list around the value only keeps PyYAML from ending the document with `...`.
    return text.strip()[1:-1]
