"""Writing the features that a build stores. Files with unchanged fields are linked from the last build."""

import itertools
import math
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._core.arrays import Array
from .._core.digests import digest, digest_number, mix
from .._core.errors import VirtualMDPError
from .._datastore.builds.build_directory import Build
from .._datastore.builds.manifest import StoredEntry
from .._datastore.builds.stored_features import StoredFeatures, add_stored, columns_to_store, open_stored
from .._integrity.chunks.damage import DamageSearch
from .._integrity.chunks.field_ids import FieldIdentifier
from .._integrity.chunks.working_ledger import WorkingLedger
from .._operations.take import take_features
from .._plan.features import GRID
from .._plan.plan import Plan
from .._reading.reader import Reader
from .._storage.disk.npz import read_npz, write_npz
from .._writing.copying import Target, copy_chunks
from .._writing.layout import Layout, training_layout
from .._writing.skeleton import notes_of, write_skeleton
from .publishing import Workplace

#: A block is the files that share their time steps and features: its row along time, and its column.
Block = tuple[int, int]


def store_features(
    plan: Plan, workplace: Workplace, ledger: WorkingLedger
) -> tuple[dict[str, StoredEntry], StoredFeatures]:
    """Write a dataset per category and add it to the ledger. Return their manifest entries and features."""
    previous = workplace.previous if ledger.cache.is_trusted else None
    entries = {}
    for number, (name, category) in enumerate(plan.categories.items()):
        if columns := columns_to_store(category):
            writer = _CategoryWriter(_only(plan, name, columns), name, ledger)
            entries[name] = writer.write(workplace.stored_path(number), workplace.directory, previous)
    return entries, add_stored(ledger, workplace.directory.parent, entries)


def _only(plan: Plan, name: str, columns: list[int]) -> Plan:
    """Return a Plan of just these features of one category, without statistics, splits or attributes."""
    part = take_features(plan, name, columns)
    unused = [category.feature_dim for other, category in plan.categories.items() if other != name]
    return replace(
        part,
        categories={name: replace(part.categories[name], statistics={})},
        coords=part.coords.drop_dims(unused).drop_attrs(deep=False),
        splits={},
        requests={},
    )


def _ids_path(build_directory: Path, entry: StoredEntry) -> Path:
    """Return the file in which a build keeps the ids of a stored dataset's blocks."""
    return build_directory / f"{Path(entry['name']).stem}-blocks.npz"


class _EarlierDataset(NamedTuple):
    """What the previous build stored for a category."""

    entry: StoredEntry
    block_ids: dict[Block, int]  # of the intact blocks only


class _CategoryWriter:
    """Writes the stored features of one category. The Plan holds only those."""

    def __init__(self, plan: Plan, name: str, ledger: WorkingLedger) -> None:
        self._plan, self._category, self._ledger = plan, plan.categories[name], ledger
        self._reader = Reader.of(plan, name)
        self._along = self._category.features[0].along
        self._layout: Layout = training_layout(plan, self._category)
        self._steps_per_block = self._layout.extent(self._along)
        self._features_per_block = self._layout.extent(self._category.feature_dim)
        self._steps = np.arange(plan.size(self._along) if self._along else 1)
        self._columns = np.arange(len(self._category.features))
        labels = [plan.grid.digest if dim == GRID else plan.label_digest(dim) for dim in self._category.dims]
        self._labels = digest(labels, self._category.names)

    def write(self, target: Path, build_directory: Path, previous: Build | None) -> StoredEntry:
        """Write the dataset at `target`, or share the previous build's if nothing in it has changed."""
        earlier = self._earlier_dataset(previous)
        block_ids: dict[Block, int] = {}
        if earlier:
            # Block ids need all the inputs' checksums. Taking them first pays only if blocks can be reused.
            self._ledger.complete(self._category.features)
            block_ids = dict(np.ndenumerate(self._block_ids()))
        if earlier and earlier.block_ids == block_ids and earlier.entry["labels"] == self._labels:
            entry = earlier.entry
        else:
            entry = StoredEntry(name=target.name, labels=self._labels)
            layouts = {self._category.name: self._layout}
            write_skeleton(self._plan, notes_of(self._plan, self._labels), target, layouts)
            linked = self._link_unchanged(earlier, block_ids, target) if earlier else set()
            rest = Target(
                self._reader, target / self._category.name, self._layout, self._parts_without(linked)
            )
            copy_chunks([rest], self._ledger.runner, self._ledger.record)
        write_npz(_ids_path(build_directory, entry), None, {"ids": self._block_ids()})
        return entry

    def _block_ids(self) -> Array:
        """Return the blocks' ids by row and column. Each hashes its fields, and how they lie in its files."""
        layout, steps, columns = self._layout, self._steps, self._columns
        other_sizes = [size for dim, size in self._reader.sizes.items() if dim != self._along]
        layout_id = digest_number(layout.dims, layout.chunks, layout.dtype.str, layout.encoding, other_sizes)
        placed_ids = mix(
            layout_id,
            self._ids_by_step_and_feature(),
            steps[:, None] % self._steps_per_block,
            columns % self._features_per_block,
        )
        by_row = np.add.reduceat(placed_ids, steps[:: self._steps_per_block], axis=0)
        by_block: Array = np.add.reduceat(by_row, columns[:: self._features_per_block], axis=1)
        return by_block

    def _ids_by_step_and_feature(self) -> Array:
        """Return one id for all of a feature's fields at a time step, such as those of its members."""
        identifier = FieldIdentifier(self._reader.sizes, self._along, self._ledger)
        by_feature = []
        for feature in self._category.features:
            fields = identifier.fields(feature)
            assert fields.is_known.all()
            by_step = fields.ids.reshape(len(self._steps), -1)
            by_feature.append(mix(by_step, np.arange(by_step.shape[1])).sum(axis=1, dtype=np.uint64))
        return np.stack(by_feature, axis=1)

    def _earlier_dataset(self, previous: Build | None) -> _EarlierDataset | None:
        """Return what the previous build stored of this category, or None if no block of it is intact."""
        name = self._category.name
        if previous is None or previous.ledger is None or name not in previous.manifest["stored"]:
            return None
        entry = previous.manifest["stored"][name]
        try:
            ids = read_npz(_ids_path(previous.directory, entry))[1]["ids"]
            features = open_stored(previous.root, {name: entry}, previous.ledger)[name]
            damaged_steps = {
                step for damage in DamageSearch("stamps").damage(features) for step in damage.causes
            }
        except (VirtualMDPError, ValueError, KeyError):
            return None
        # The earlier blocks may span another number of steps. They then have other ids, and are of no use.
        damaged_rows = {step // self._steps_per_block for step in damaged_steps}
        intact = {
            (row, column): block_id
            for (row, column), block_id in np.ndenumerate(ids)
            if row not in damaged_rows
        }
        return _EarlierDataset(entry, intact) if intact else None

    def _link_unchanged(
        self, earlier: _EarlierDataset, block_ids: Mapping[Block, int], target: Path
    ) -> set[Block]:
        """Link the blocks that the earlier dataset has, wherever they lie in it, and return them."""
        earlier_path = target.with_name(earlier.entry["name"])
        earlier_by_id = {block_id: block for block, block_id in earlier.block_ids.items()}
        linked = set()
        for block, block_id in block_ids.items():
            if block_id not in earlier_by_id:
                continue
            if _link_files(self._files(earlier_path, earlier_by_id[block_id]), self._files(target, block)):
                linked.add(block)
        return linked

    def _files(self, dataset: Path, block: Block) -> list[Path]:
        layout, (row, column) = self._layout, block
        fixed = {self._along: row, self._category.feature_dim: column}
        chunk_indices = (
            [fixed[dim]] if dim in fixed else range(math.ceil(size / extent))
            for dim, size, extent in zip(layout.dims, layout.shape, layout.chunks, strict=True)
        )
        key_pattern = layout.key_pattern(self._category.name)
        return [dataset / (key_pattern % index) for index in itertools.product(*chunk_indices)]

    def _parts_without(self, linked: set[Block]) -> list[tuple[Array, Array]]:
        """Return what is left to compute, as pairs of features and the time steps that they all lack."""
        row_of_step = self._steps // self._steps_per_block
        column_of_feature = self._columns // self._features_per_block
        columns_by_missing_rows: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for column in range(column_of_feature[-1] + 1):
            rows = tuple(row for row in range(row_of_step[-1] + 1) if (row, column) not in linked)
            columns_by_missing_rows[rows].append(column)
        return [
            (self._columns[np.isin(column_of_feature, columns)], self._steps[np.isin(row_of_step, rows)])
            for rows, columns in columns_by_missing_rows.items()
            if rows
        ]


def _link_files(sources: list[Path], links: list[Path]) -> bool:
    """Hard-link or copy files. Return False if one is gone, and its block has to be computed after all."""
    for source, link in zip(sources, links, strict=True):
        link.parent.mkdir(parents=True, exist_ok=True)
        try:
            os.link(source, link)
        except FileNotFoundError:
            return False
        except OSError:
            # Users cannot link each other's files, and some file systems have no links.
            shutil.copyfile(source, link)
    return True
