"""`statistics`: whether they are inherited, recomputed or borrowed. Opening acts on it after all steps."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ..._config.references import Use
from ..._config.schema import EntryKeys, Keys, validate
from ..._config.yaml_values import YamlValue
from ..._core.errors import ConfigError, suggest
from ..step import NamesDatastores, Step

#: The key of the reference that lends its statistics.
FROM = "statistics.from"
#: The source when the key is left out: those statistics of the base that still fit.
THOSE_THAT_FIT = "those that fit"
_MODES = ("inherit", "recompute", "recompute_like_mdp")


class _LenderKeys(Keys):
    lender: EntryKeys = Field(alias="from")


def _checked(given: object) -> str:
    if isinstance(given, dict):
        validate(_LenderKeys, given, "statistics")
        return "from"
    if given not in _MODES:
        choices = suggest(given, [*_MODES, "{from: other.datastore.yaml}"])
        raise ConfigError(f"statistics is '{given}', which is not a way to get them.", choices)
    return str(given)


def source_of(keys: Keys) -> str:
    """Return one of the modes, "from" for a lender, or THOSE_THAT_FIT."""
    return STEP.value(keys) or THOSE_THAT_FIT


STEP = Step[str](
    "statistics",
    Annotated[YamlValue, AfterValidator(_checked)],
    apply=None,
    default=THOSE_THAT_FIT,
    paths=NamesDatastores(Use.STATISTICS, under="from"),
    recipe=lambda source, _: "inherit" if source == THOSE_THAT_FIT else source,
)
