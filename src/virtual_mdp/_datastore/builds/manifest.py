"""The entries of a build's `manifest.json`, and of a lineage. Their keys are a stored format."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypeAlias, TypedDict

from ..._plan.kinds.records import KindRecords

#: One datastore in a lineage, as JSON. Its keys depend on the kind of datastore and on its config.
LineageEntry: TypeAlias = Mapping[str, Any]


class MadeFrom(TypedDict):
    """What opening compares to tell whether a build is stale. It also goes into fingerprints."""

    config: dict[str, Any]  # the config's recipe, as JSON
    bases: NotRequired[dict[str, str]]  # their fingerprints by config key; an mdp config has no bases
    functions: dict[str, str]  # the digests of the user's modules, by function


class StoredEntry(TypedDict):
    """The dataset that holds the stored features of one category."""

    name: str  # of its directory, beside the build's
    labels: str  # a digest of its labels and feature names


class BaseEntries(TypedDict):
    """The entries of a derived build that change when a base is moved or appended to."""

    made_from: MadeFrom
    lineage: list[LineageEntry]
    revisions: dict[str, str]  # the stamp hash of each base, by config key


class Surroundings(TypedDict):
    """What a direct build depends on besides its config, its sources and the code of its functions."""

    interior: str | None  # a digest of the config that `domain_cropping` names
    interior_grid: str | None  # a digest of that config's grid
    mdp: str  # the version of mllam-data-prep
    coords_from: str | None  # a digest of the latitudes and longitudes that its inputs adopt


class BuildContent(TypedDict):
    """The entries that a builder gives. A build without a ledger lacks those about its data."""

    made_from: MadeFrom
    libraries: list[str]  # the versions of the packages that computed or decoded the values
    stored: dict[str, StoredEntry]  # by category
    samples: NotRequired[dict[str, str]]  # the results of users' functions for made-up inputs, by call
    checksum: str  # of the build's small dataset, which holds its statistics

    # Only a derived build has these. See also `BaseEntries`.
    lineage: NotRequired[list[LineageEntry]]
    revisions: NotRequired[dict[str, str]]
    outline: NotRequired[str]  # the checksum of its Plan
    files_outline: NotRequired[str]  # the checksum of its list of files

    # Only a direct build has these. See also `Surroundings`.
    fingerprint: NotRequired[str]
    content: NotRequired[str]  # a digest of its config and its data, without their paths
    source_files: NotRequired[dict[str, int]]  # their number, by input
    interior: NotRequired[str | None]
    interior_grid: NotRequired[str | None]
    mdp: NotRequired[str]
    coords_from: NotRequired[str | None]
    code: NotRequired[dict[str, str]]  # the digests of the user's code with its helpers, by function
    expanded_paths: NotRequired[dict[str, str]]  # see the function of that name
    found_right_by: NotRequired[str]  # the version that has checked a build of 0.1
    kinds: NotRequired[KindRecords]  # as that check found them; later builds have them in their dataset
    index: NotRequired[list[str]]  # the names of the files in its `index` directory


class Manifest(BuildContent):
    """The whole file."""

    format_version: int
    written_by: str
    started_ns: int
