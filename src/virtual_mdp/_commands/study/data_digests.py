"""Digests of what a run is trained on. They follow the stored bytes, wherever those lie."""

import zipfile
from pathlib import Path
from typing import NamedTuple

from ..._auditing.measuring import cache_directories, open_ledger
from ..._config.lam_entries import KIND, MAPPING, lam_entries
from ..._config.yaml_text import read_yaml
from ..._config.yaml_values import plain
from ..._core.digests import digest
from ..._core.errors import ConfigError, in_file
from ..._datastore.datastore import Datastore
from ..._datastore.opening import open_datastore, open_interior
from ..._integrity.chunks.field_ids import FieldIdentifier
from ..._plan.plan import Plan
from ..._plan.statistic_origins import TRAIN
from ..._reading.reader import Reader


class Contents(NamedTuple):
    settings: str
    data: str
    statistics: str


def open_and_digest(config: Path) -> tuple[Datastore, Contents]:
    """Return a neural-lam config's datastore with the state, and the digests of the whole config.

    Chunks whose checksums no build or cache has are read once.
    """
    document = read_yaml(config)
    settings, datastores = plain(document), []
    with in_file(config):
        entries = lam_entries(document, config)
        interior_entry, interior = open_interior(entries)
        for entry in entries:
            if entry.kind == KIND:
                settings.get(MAPPING, settings)[entry.name] = plain(entry.stock_keys)
                datastores.append(interior if entry is interior_entry else open_datastore(entry.address))
        data = list(map(_data_digest, datastores))
    statistics = [_statistics_digest(datastore.plan) for datastore in datastores]
    return interior, Contents(digest(settings), digest(data), digest(statistics))


def graph_digest(directory: Path) -> str:
    """Digest a graph's numbers of edges. Unlike its bytes, they stay if the same options make it again."""
    sizes = {}
    for path in directory.glob("*_edge_index.pt"):
        try:
            with zipfile.ZipFile(path) as tensors:
                parts = (part for part in tensors.infolist() if Path(part.filename).parent.name == "data")
                sizes[path.name] = [part.file_size for part in parts]
        except (OSError, zipfile.BadZipFile) as error:
            raise ConfigError(f"{path} cannot be read ({error}).", "Delete that graph.") from error
    return digest(sizes)


def _statistics_digest(plan: Plan) -> str:
    """Digest the train split's statistics, which scale a model's inputs and its loss."""
    return digest(
        {
            key.variable_name(name): digest(variable.values)
            for name, category in plan.categories.items()
            for key, variable in category.statistics.items()
            if key.split == TRAIN and not category.lacking(key)
        }
    )


def _data_digest(datastore: Datastore) -> str:
    plan = datastore.plan
    # Labels and units are among these.
    parts = {str(name): digest(variable.values) for name, variable in plan.coords.variables.items()}
    with open_ledger(plan, cache_directories(datastore)) as ledger:
        ledger.complete()
        for name, category in plan.categories.items():
            if category.features:
                reader = Reader.of(plan, name)
                identifier = FieldIdentifier(reader.sizes, reader.features[0].along, ledger)
                fields = [digest(identifier.fields(feature).ids) for feature in reader.features]
                parts[name] = digest(category.names, fields)
    return digest(parts, dict(plan.splits), plan.extra.get("projection"), datastore.n_boundary_points)
