"""Opening a dataset that holds its own values, such as the copy that mdp writes."""

from dataclasses import replace
from pathlib import Path

from .._config.mdp_config import MdpConfig
from .._config.references import BaseReference
from .._core.errors import DataError, MissingBaseError, in_file
from .._formats.registry import open_base
from .._plan.notes import lineage_of
from .._storage.files import AbsentError
from .._storage.urls import is_url
from .._views.steps.stated_kinds import with_all_kinds
from .datastore import Datastore


def open_stored_dataset(
    reference: BaseReference, location: str, config: MdpConfig | None, fill_missing: bool
) -> Datastore:
    """Open the dataset at `location`, where `reference` leads. `config` is any mdp config that it is of."""
    try:
        dataset = open_base(location, reference.options, config.document if config else None, fill_missing)
    except AbsentError as error:
        raise MissingBaseError(
            f"{reference.key or 'The path'} leads nowhere: {error}.",
            "Correct the path, or restore the dataset if it was moved, purged or is being rebuilt.",
        ) from None
    except DataError as error:
        if error.remedy:
            raise
        cause = f"{reference.name} cannot be opened: {error.finding}."
        raise type(error)(cause, "Check that it can be read, or restore it.") from error.__cause__
    plan, notes, store = dataset.plan, dataset.notes, dataset.store
    entry = {"kind": "dataset", "dataset": store.name, "fingerprint": dataset.fingerprint}
    if config:
        # neural-lam takes the projection from the config, where people add it after the dataset is written.
        plan = replace(plan, extra={**plan.extra, **config.extra})
        with in_file(config.path):
            plan = with_all_kinds(plan, config.kinds)
        entry["config"] = str(config.path)
    directory = None if is_url(store.location) else Path(store.location).parent
    return Datastore(
        name=str(config.path) if config else store.name,
        kind="dataset",
        plan=plan,
        fingerprint=dataset.fingerprint,
        lineage=(*lineage_of(plan.coords.attrs), entry),
        home=config.path.parent if config else directory,
        own_grid=bool(notes and notes.own_grid),
        graph_path=config.graph_path if config else None,
        n_boundary_points=notes.n_boundary_points if notes else None,
        config=config,
        dataset=dataset,
    )
