"""Opening the build of an mdp config."""

from dataclasses import replace
from typing import Any

from .._config.mdp import MdpConfig, entries, lookup
from .._core.errors import DataError
from .._core.functions import code_digest
from .._direct.references import with_runs
from .._sources.mdp_dataset import open_mdp_dataset
from .._storage.stores import DirectoryStore
from .builds import fresh_build, stale
from .datastore import Datastore
from .stored import with_stored

DATASET, INDEX = "dataset.zarr", "index"


def made_from(config: MdpConfig) -> dict[str, Any]:
    """What opening compares. Source files are checked when they are read, and by `vmdp build`."""
    sources = entries(config.document, "inputs").values()
    functions = (
        lookup(one, "function") for source in sources for one in entries(source, "derived_variables").values()
    )
    return {
        "config": config.recipe,
        "functions": {str(name): code for name in functions if name and (code := code_digest(str(name)))},
    }


def open_direct(config: MdpConfig) -> Datastore:
    build = fresh_build(config.build_path, config.path, made_from(config), "its references and statistics")
    try:
        dataset = open_mdp_dataset(DirectoryStore(str(build.directory / DATASET), {}))
        if dataset.fingerprint != build.manifest["checksum"]:
            raise DataError(f"{build.directory / DATASET} was altered")
        plan = with_stored(
            with_runs(dataset.plan, config, build.directory / INDEX), build.root, build.manifest["stored"]
        )
    except (DataError, ValueError, KeyError) as error:
        raise stale(config.path, f"it is damaged ({str(error).splitlines()[0].rstrip('.')})") from error
    fingerprint = build.manifest["fingerprint"]
    return Datastore(
        name=str(config.path),
        kind="direct",
        plan=replace(plan, name=str(config.path), extra=config.extra),
        fingerprint=fingerprint,
        lineage=(
            {
                "kind": "direct",
                "config": str(config.path),
                "build": str(build.root),
                "fingerprint": fingerprint,
            },
        ),
        home=config.path.parent,
        config=config,
        build=build,
    )
