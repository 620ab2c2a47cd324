"""Saying why a build that virtual-mdp 0.1 made of a virtual config holds wrong numbers."""

from ..._core.errors import StaleBuildError, listing
from ..._statistics.inheritance import absences
from ..builds.build_directory import Build, stale
from ..unbuilt import Unbuilt
from .direct_checks import refuse_faults
from .format_1_faults import changed_bases, radians_taken_for_degrees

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
    """Raise StaleBuildError for the faults that comparing the build's Plan with today's would not show."""
    if not build.is_of_version_0_1:
        return
    if keys := changed_bases(build, unbuilt.made_from["bases"]):
        raise stale(unbuilt.config.entry, f"the base ({listing(keys)}) changed")
    if unbuilt.withheld:
        reasons = "; ".join(dict.fromkeys(absence.reason for absence in absences(unbuilt.plan).values()))
        raise stale(unbuilt.config.entry, f"virtual-mdp 0.1 kept the base's statistics, though {reasons}")
    refuse_faults(build, radians_taken_for_degrees(build, unbuilt.plan, unbuilt.config.document))


def why_plans_differ(unbuilt: Unbuilt, build: Build) -> StaleBuildError | None:
    """Explain why 0.1 made another Plan of the same config and bases, if one of their keys can be why."""
    keys = {key for entry in unbuilt.lineage for key in entry}
    derived = (feature for entry in unbuilt.lineage for feature in entry.get("derived_features", {}).values())
    keys.update(key for feature in derived for key in feature)
    faults = [f"`{key}` {fault}" for key, fault in _FAULTS_BY_KEY.items() if key in keys]
    if not (build.is_of_version_0_1 and faults):
        return None
    return stale(unbuilt.config.entry, f"virtual-mdp 0.1 gave other values, since {'; or '.join(faults)}")
