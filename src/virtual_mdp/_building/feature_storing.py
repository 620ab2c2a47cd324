"""Writing the features that a build stores. Files whose fields are unchanged are only linked."""

import itertools
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from .._core.arrays import Array
from .._core.digests import digest, digest_number, mix
from .._core.errors import VirtualMDPError
from .._datastore.build_directory import Build
from .._datastore.stored_features import StoredFeatures, columns_to_store, open_stored, stored_source_names
from .._evidence.survey import Survey
from .._operations.take import take_features
from .._plan.plan import Plan
from .._reading.damage import Inspection
from .._reading.reader import Reader
from .._statistics.field_ids import Identifier
from .._storage.npz import read_npz, write_npz
from .._writing.copying import copy_chunks
from .._writing.layout import Layout, training_layout
from .._writing.skeleton import notes_of, write_skeleton
from .publishing import Workplace

#: A block is the files that share their time steps and features: its row along time, and its column.
Block = tuple[int, int]


def store_features(
    plan: Plan, workplace: Workplace, survey: Survey
) -> tuple[dict[str, dict[str, Any]], StoredFeatures]:
    """Write one dataset per category, and add it to the survey. Returns the manifest's entries too."""
    previous = workplace.previous if survey.cache.is_trusted else None
    entries = {}
    for number, (name, category) in enumerate(plan.categories.items()):
        if columns := columns_to_store(category):
            writer = _Writer(_only(plan, name, columns), name, survey)
            entries[name] = writer.write(workplace.stored_path(number), workplace.directory, previous)
    stored = open_stored(workplace.directory.parent, entries, None)
    survey.add([feature for features in stored.values() for feature in features], stored_source_names(stored))
    return entries, stored


def _only(plan: Plan, name: str, columns: list[int]) -> Plan:
    part = take_features(plan, name, columns)
    unused = [category.feature_dim for other, category in plan.categories.items() if other != name]
    return replace(
        part,
        categories={name: replace(part.categories[name], statistics={})},
        coords=part.coords.drop_dims(unused).drop_attrs(deep=False),
        splits={},
        requests={},
    )


def _ids_path(build_directory: Path, entry: Mapping[str, Any]) -> Path:
    return build_directory / f"{Path(entry['name']).stem}-blocks.npz"


class _Writer:
    def __init__(self, plan: Plan, name: str, survey: Survey) -> None:
        self._plan, self._category, self._survey = plan, plan.categories[name], survey
        self._reader = Reader.of(plan, name)
        self._along = self._category.features[0].along
        self._layout: Layout = training_layout(plan, self._category)
        self._depth = self._layout.extent(self._along)
        self._width = self._layout.extent(self._category.feature_dim)
        self._length = plan.size(self._along) if self._along else 1
        self._labels = digest([plan.label_digest(dim) for dim in self._category.dims], self._category.names)

    def write(self, target: Path, build_directory: Path, previous: Build | None) -> dict[str, Any]:
        entry = {"name": target.name, "labels": self._labels}
        earlier, sound = self._earlier_blocks(previous)
        wanted: dict[Block, int] = {}
        if sound:
            self._survey.complete(self._category.features)
            wanted = dict(np.ndenumerate(self._block_ids()))
        if previous and wanted and wanted == sound and earlier["labels"] == self._labels:
            entry = dict(earlier)
        else:
            layouts = {self._category.name: self._layout}
            write_skeleton(self._plan, notes_of(self._plan, self._labels), target, layouts)
            by_id = {block_id: block for block, block_id in sound.items()}
            linked = {
                block
                for block, block_id in wanted.items()
                if block_id in by_id
                and self._link(target.with_name(earlier["name"]), by_id[block_id], target, block)
            }
            array_path, parts = target / self._category.name, self._parts_without(linked)
            copy_chunks(
                self._reader, array_path, self._layout, self._survey.runner, parts, self._survey.record
            )
        write_npz(_ids_path(build_directory, entry), None, {"ids": self._block_ids()})
        return entry

    def _block_ids(self) -> Array:
        """Each block is named by its fields and by how they lie in its files."""
        identifier = Identifier(self._reader.sizes, self._along, self._survey)
        by_field = []
        for feature in self._category.features:
            fields = identifier.fields(feature)
            assert fields.is_known.all()
            by_step = fields.ids.reshape(self._length, -1)
            by_field.append(mix(by_step, np.arange(by_step.shape[1])).sum(1, dtype=np.uint64))
        steps, columns = np.arange(self._length), np.arange(len(by_field))
        layout = self._layout
        others = [size for dim, size in self._reader.sizes.items() if dim != self._along]
        kind = digest_number(layout.dims, layout.chunks, layout.dtype.str, layout.encoding, others)
        placed = mix(kind, np.stack(by_field, 1), steps[:, None] % self._depth, columns % self._width)
        ids: Array = np.add.reduceat(
            np.add.reduceat(placed, steps[:: self._depth]), columns[:: self._width], 1
        )
        return ids

    def _earlier_blocks(self, previous: Build | None) -> tuple[Mapping[str, Any], dict[Block, int]]:
        """The previous build's entry for this category, and the ids of its intact blocks."""
        name = self._category.name
        if previous is None or previous.ledger is None or name not in previous.manifest["stored"]:
            return {}, {}
        entry = previous.manifest["stored"][name]
        try:
            ids = read_npz(_ids_path(previous.directory, entry))[1]["ids"]
            features = open_stored(previous.root, {name: entry}, previous.ledger)[name]
            damaged = {step for damage in Inspection("stamps").damage(features) for step in damage.causes}
        except (VirtualMDPError, ValueError, KeyError):
            return {}, {}
        # A block of another depth has another id, and is of no use anyway.
        spoilt = {step // self._depth for step in damaged}
        return entry, {block: block_id for block, block_id in np.ndenumerate(ids) if block[0] not in spoilt}

    def _files(self, dataset: Path, block: Block) -> list[Path]:
        layout, fixed = self._layout, {self._along: block[0], self._category.feature_dim: block[1]}
        indices = (
            [fixed[dim]] if dim in fixed else range(-(-size // extent))
            for dim, size, extent in zip(layout.dims, layout.shape, layout.chunks, strict=True)
        )
        return [
            dataset / (layout.key_pattern(self._category.name) % index)
            for index in itertools.product(*indices)
        ]

    def _link(self, earlier: Path, earlier_block: Block, target: Path, block: Block) -> bool:
        for source, link in zip(self._files(earlier, earlier_block), self._files(target, block), strict=True):
            link.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, link)
            except FileNotFoundError:
                return False
            except OSError:
                # Users cannot link each other's files, and some file systems have no links.
                shutil.copyfile(source, link)
        return True

    def _parts_without(self, linked: set[Block]) -> list[tuple[Array, Array]]:
        """The columns and time steps that are left to compute."""
        steps, columns = np.arange(self._length), np.arange(len(self._category.features))
        by_rows: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for column in range(columns[-1] // self._width + 1):
            rows = (row for row in range(steps[-1] // self._depth + 1) if (row, column) not in linked)
            by_rows[tuple(rows)].append(column)
        return [
            (columns[np.isin(columns // self._width, blocks)], steps[np.isin(steps // self._depth, rows)])
            for rows, blocks in by_rows.items()
            if rows
        ]
