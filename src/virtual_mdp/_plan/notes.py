"""What a dataset written by virtual-mdp says about itself, as JSON in its attributes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from .._core.errors import DataError
from .._core.type_aliases import Json, JsonObject

LINEAGE_ATTRIBUTE = "virtual_mdp_lineage"
NOTES_ATTRIBUTE = "virtual_mdp"
#: Has the `axes` and the `projection` of the grid, which a view may have changed, for `to_gridded`.
GRID_ATTRIBUTE = "virtual_mdp_grid"
_VERSION = 2


@dataclass(frozen=True)
class Notes:
    """The metadata of an export or a build. It replaces mdp's `creation_config`, which describes the base."""

    content: str  # the identity of what was written
    time_dim: str | None
    time_step: int | None  # in microseconds
    grid_axes: Sequence[str]
    extra: JsonObject
    requests: Mapping[str, Sequence[Sequence[str]]]  # by split: the ops and dims of its statistics
    like_mdp: bool
    caveats: Sequence[Json]
    own_grid: bool = False  # not its base's, whose graphs it must not use
    n_boundary_points: int | None = None
    fill_missing: bool = False
    refers_to: Sequence[JsonObject] = ()
    absent_arrays: Mapping[str, JsonObject] = field(default_factory=dict)
    #: By category and feature. Version 1 has none.
    kinds: Mapping[str, Mapping[str, JsonObject]] = field(default_factory=dict)
    #: By category and feature, the fields of a `Level`.
    levels: Mapping[str, Mapping[str, Sequence[Any]]] = field(default_factory=dict)
    format_version: int = _VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def read(cls, attrs: Mapping[Any, Any], owner: str) -> "Notes | None":
        if NOTES_ATTRIBUTE not in attrs:
            return None
        try:
            fields = json.loads(attrs[NOTES_ATTRIBUTE])
            if fields["format_version"] > _VERSION:
                raise DataError(
                    f"{owner} was written by a later virtual-mdp.", "Upgrade virtual-mdp to open it."
                )
            return cls(**fields)
        except (TypeError, ValueError, KeyError) as error:
            raise DataError(
                f"{owner} has a damaged `{NOTES_ATTRIBUTE}` attribute.", "Write it again."
            ) from error


def lineage_of(attrs: Mapping[Any, Any]) -> list[dict[str, Any]]:
    try:
        return [dict(entry) for entry in json.loads(attrs.get(LINEAGE_ATTRIBUTE, "[]"))]
    except (TypeError, ValueError):
        return []
