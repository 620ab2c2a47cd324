"""Opening a direct datastore from the build of its mdp config. No source file is looked at."""

import os
from dataclasses import replace

from .._config.mdp_config import MdpConfig, entries, lookup
from .._core.digests import digest
from .._core.errors import DataError, StaleBuildError
from .._core.function_lookup import code_digest, running_code
from .._direct.sources.locations import wrapped_file
from .._direct.sources.scanning import Scanner
from .._formats.bases.mdp_levels import with_levels
from .._integrity.chunks.ledger_checks import plan_with_ledger
from .._plan.kinds.records import with_recorded_kinds
from .._plan.plan import Plan
from .._storage.urls import real_place, redact
from .._views.steps.stated_kinds import with_all_kinds
from .builds.build_directory import DATASET, Build, damaged, fresh_build, open_build_dataset, stale
from .builds.manifest import MadeFrom
from .builds.recorded_samples import refuse_other_results
from .builds.stored_features import open_stored, with_stored
from .copies import copy_beside
from .datastore import Datastore
from .version_0_1.direct_checks import checked_plan
from .version_0_1.lost_chunks import refuse_if_built_from_lost_chunks


def _functions(config: MdpConfig) -> list[str]:
    sources = entries(config.document, "inputs").values()
    derived = (variable for source in sources for variable in entries(source, "derived_variables").values())
    return [str(name) for variable in derived if (name := lookup(variable, "function"))]


def made_from(config: MdpConfig) -> MadeFrom:
    """Return what a build must have been made from to fit. Source files are checked as they are read."""
    functions = {name: code for name in _functions(config) if (code := code_digest(name))}
    return {"config": config.recipe, "functions": functions}


def code_of(config: MdpConfig) -> dict[str, str]:
    """Hash the code of each user's function with its helpers, which `made_from` does not cover."""
    return {name: code for name in _functions(config) if (code := running_code(name))}


def expanded_paths(config: MdpConfig) -> dict[str, str]:
    """Map each input path that the recipe does not settle to where it leads, both as digests.

    Those are paths with environment variables, and any under `storage_options`. A path is left out if one of
    its variables is not set in this process.
    """
    expansions: dict[str, str] = {}
    for name in entries(config.document, "inputs"):
        expansions |= {text: os.path.expandvars(text) for text in config.input_keys(name).path if "$" in text}
        if text := wrapped_file(config, name):
            expansions[f"inputs.{name}.storage_options.fo"] = os.path.expandvars(text)
    return {
        digest(redact(text)): digest(real_place(path) if os.path.isabs(path) else redact(path))
        for text, path in expansions.items()
        if "$" not in path
    }


def _plan_of(config: MdpConfig, build: Build, scanner: Scanner | None) -> Plan:
    dataset = open_build_dataset(build.directory)
    if dataset.fingerprint != build.manifest["checksum"]:
        raise DataError(f"{build.directory / DATASET} was altered")
    plan = build.index(config).with_runs(dataset.plan)
    plan = with_levels(with_recorded_kinds(plan, build.manifest.get("kinds", {})), config.document)
    if build.ledger and build.manifest["code"] != code_of(config):
        raise stale(config.entry, "the code of a derived variable changed")
    recorded = build.manifest.get("expanded_paths", {})
    if any(recorded.get(text, path) != path for text, path in expanded_paths(config).items()):
        raise stale(config.entry, "an environment variable in an input's path changed, or its `fo`")
    refuse_other_results(build, plan)
    plan = checked_plan(config, build, plan, scanner)
    if build.ledger:
        plan = plan_with_ledger(plan, build.ledger)
        refuse_if_built_from_lost_chunks(config.entry, build, plan)
    return with_stored(plan, open_stored(build.root, build.manifest["stored"], build.ledger))


def open_direct(config: MdpConfig, scanner: Scanner | None = None) -> Datastore:
    """Return the direct datastore. Raises BuildNeededError unless the config has a build that fits it.

    `vmdp build` gives its `scanner`, with which a build of version 0.1 is checked however large it is.
    """
    try:
        return _open(config, scanner)
    except StaleBuildError as error:
        if copy := copy_beside(config):
            other_way = f"To open {copy} instead, whose numbers may differ, delete {config.build_path}."
            raise StaleBuildError(error.cause, f"{error.remedy} {other_way}", where=error.where) from None
        raise


def _open(config: MdpConfig, scanner: Scanner | None) -> Datastore:
    build = fresh_build(
        config.build_path, config.entry, made_from(config), "its references and statistics", config.section
    )
    try:
        plan = _plan_of(config, build, scanner)
    except (DataError, ValueError, KeyError) as error:
        raise damaged(config.entry, error) from error
    fingerprint = build.manifest["fingerprint"]
    entry = {
        "kind": "direct",
        "config": str(config.entry),
        **({"inline": config.section} if config.section else {}),
        "build": str(build.root),
        "fingerprint": fingerprint,
    }
    return Datastore(
        name=config.name,
        kind="direct",
        plan=with_all_kinds(replace(plan, name=config.name, extra=config.extra), config.kinds),
        fingerprint=fingerprint,
        lineage=(entry,),
        home=config.path.parent,
        own_grid=not config.has_its_own_file,
        graph_path=config.graph_path,
        config=config,
        build=build,
    )
