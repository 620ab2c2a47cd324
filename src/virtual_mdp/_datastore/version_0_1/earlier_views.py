"""Saying why the build of a virtual config, if version 0.1 made it, holds wrong numbers."""

from ..._core.errors import StaleBuildError, listing
from ..._statistics.inheritance import absences
from ..builds.build_directory import Build, stale
from ..unbuilt import Unbuilt
from .earlier_builds import radians_taken_for_degrees

_AS_NUMBERS = "took directions and codes for plain numbers"
_FAULTS_BY_KEY = {
    "window": f"{_AS_NUMBERS}, missed uneven steps or ignored resets",
    "valid_times": "held clock features at each run's start, or took totals from before it",
    "interpolate": "drew straight lines through totals, directions, codes or clock features",
    "domain_cropping": "measured its margin with latitude and longitude swapped",
    "coarsen": f"{_AS_NUMBERS}, or spanned rows that were left out",
    "regrid": f"{_AS_NUMBERS}, or did not turn vectors",
    "cutout": "did not turn vectors",
}


def refuse_known_faults(unbuilt: Unbuilt, build: Build) -> None:
    """Raise for those faults that the Plan checksum does not show."""
    if not build.is_of_version_0_1:
        return
    if unbuilt.withheld:
        reasons = "; ".join(dict.fromkeys(absence.reason for absence in absences(unbuilt.plan).values()))
        raise stale(unbuilt.config.entry, f"virtual-mdp 0.1 kept the base's statistics, though {reasons}")
    if build.ledger is None and (faults := radians_taken_for_degrees(unbuilt.plan, unbuilt.config.document)):
        raise stale(unbuilt.config.entry, f"virtual-mdp 0.1 got this wrong: {listing(faults)}")


def why_plans_differ(unbuilt: Unbuilt, build: Build) -> StaleBuildError | None:
    """Name what the keys of the config, and those of its bases, did otherwise in version 0.1."""
    keys = {key for entry in unbuilt.lineage for key in entry}
    derived = (feature for entry in unbuilt.lineage for feature in entry.get("derived_features", {}).values())
    keys.update(key for feature in derived for key in feature)
    faults = [f"`{key}` {fault}" for key, fault in _FAULTS_BY_KEY.items() if key in keys]
    if not (build.is_of_version_0_1 and faults):
        return None
    return stale(unbuilt.config.entry, f"virtual-mdp 0.1 gave other values, since {'; or '.join(faults)}")
