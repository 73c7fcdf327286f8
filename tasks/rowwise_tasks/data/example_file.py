"""Stores encoded examples on disk, one record each. Only the blocks in use are in memory."""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from rowwise.arrays import Array
from rowwise.encoding.bags import Bags, inputs_of
from rowwise.encoding.encoder import Encoder
from rowwise_tasks.data.batches import Batch, Examples
from rowwise_tasks.data.order import BLOCK_ROWS, RowOrder

_ROWS_A_READ = 1024 * BLOCK_ROWS
_PAIR = np.dtype([("id", np.int32), ("weight", np.float32)])


def _record(encoder: Encoder) -> np.dtype:
    """Return the dtype of one example.

    With bags, `ids` holds their lengths, and a second file holds their ids and weights.
    """
    inputs = len(inputs_of(encoder.features, encoder.multi))
    numeric = ("numeric", np.float32, (len(encoder.numeric),))
    labels = ("label", np.float32, np.shape(encoder.label)[:-1])
    return np.dtype([("ids", np.int32, (inputs,)), numeric, labels, ("weight", "f4")])


class ExampleWriter:
    """Appends examples to an example file, and counts their unknown ids."""

    def __init__(self, encoder: Encoder, records: IO[bytes], pairs: IO[bytes]) -> None:
        self._encoder, self._records, self._pairs = encoder, records, pairs
        self.rows, self.pairs_a_block = 0, [0]
        self.unknown_ids = dict.fromkeys(encoder.features, (0, 0))

    def write(self, ids: Array | Bags, codes: Array, labels: Array, weights: Any) -> None:
        """Append examples."""
        records = np.empty(len(labels), _record(self._encoder))
        records["ids"] = ids.lengths if isinstance(ids, Bags) else ids
        records["numeric"], records["label"], records["weight"] = codes, labels, weights
        self._records.write(records.data)
        if isinstance(ids, Bags):
            self._pairs.write(np.rec.fromarrays([ids.ids, ids.weights], _PAIR).data)
            begun = self.rows % BLOCK_ROWS  # The rows that the last block has already.
            blocks = (begun + np.arange(len(labels))) // BLOCK_ROWS
            pairs = np.bincount(blocks, ids.lengths.sum(axis=1), 1).astype(int).tolist()
            self.pairs_a_block[-1] += pairs.pop(0) if begun else 0
            self.pairs_a_block += pairs if len(labels) else []
        self.rows += len(labels)
        for column, (unknown, total) in self._encoder.unknown_ids(ids).items():
            before = self.unknown_ids[column]
            self.unknown_ids[column] = before[0] + unknown, before[1] + total


@contextmanager
def writing(path: Path, encoder: Encoder) -> Iterator[ExampleWriter]:
    """Create an example file, and write its index once the caller is done."""
    with path.open("wb") as records, path.with_suffix(".pairs").open("wb") as pairs:
        yield (writer := ExampleWriter(encoder, records, pairs))
    index = writer.rows, writer.unknown_ids, writer.pairs_a_block
    path.with_suffix(".json").write_text(json.dumps(index))


class _Stretch(NamedTuple):
    """What a run of steps reads: some blocks, their examples, and the order to take them in."""

    blocks: Array
    examples: Examples
    places: Array


class ExampleFile:
    """One split's encoded examples on disk, which are read in blocks.

    Attributes:
        unknown_ids: For each id column, how many of its ids are unknown, and how many it has.
        folder: The cache's folder that the file is in.
    """

    def __init__(self, path: Path, encoder: Encoder) -> None:
        self.folder = path.parent
        self._encoder, self._record = encoder, _record(encoder)
        self._rows, self.unknown_ids, pairs = json.loads(path.with_suffix(".json").read_text())
        # They stay open, so that a long job outlasts the pruning of its cache.
        self._records, self._pairs = (p.open("rb") for p in (path, path.with_suffix(".pairs")))
        self._block_starts = np.append(np.arange(0, self._rows, BLOCK_ROWS), self._rows)
        self._pair_starts = np.cumsum(pairs)

    def __len__(self) -> int:
        return self._rows

    @property
    def ids_per_bag(self) -> float:
        """The mean number of ids in a bag, for the feature that has the most. At least 1."""
        means = [
            self.unknown_ids[column][1] / max(1, self._rows) / (how.max_sequence_length or 1)
            for column, how in self._encoder.multi.items()
        ]
        return max([1.0, *means])

    def __del__(self) -> None:
        self._records.close()
        self._pairs.close()

    def read(self, blocks: Array | None = None) -> Examples:
        """Read the examples of these blocks, which must be sorted, or by default of all."""
        blocks = np.arange(len(self._block_starts) - 1) if blocks is None else blocks
        records, bags = _read(self._records, self._record, self._block_starts, blocks), None
        if self._encoder.multi:
            pairs = _read(self._pairs, _PAIR, self._pair_starts, blocks)
            bags = Bags(pairs["id"], pairs["weight"], records["ids"])
        ids, numeric, how = (
            records["ids"].T,
            records["numeric"].T,
            [*self._encoder.numeric.values()],
        )
        return Examples(ids, numeric, records["label"], records["weight"], bags, how, records)

    def batches_of(self, rows: Array, batch_size: int) -> Iterator[Batch]:
        """Yield some rows, which must be sorted and not empty, in batches of at most this size."""
        for some in np.split(rows, np.flatnonzero(np.diff(rows // _ROWS_A_READ)) + 1):
            blocks, ranks = np.unique(some // BLOCK_ROWS, return_inverse=True)
            read, places = self.read(blocks), ranks * BLOCK_ROWS + some % BLOCK_ROWS
            for piece in np.split(places, range(batch_size, len(places), batch_size)):
                yield read.take(piece, len(piece))

    def pick(self, rows: Array) -> tuple[Bags, Array]:
        """Return the ids and numeric inputs of some rows, which must be sorted and not empty."""
        picked = [batch.rows for batch in self.batches_of(rows, len(rows))]
        return Bags.stacked([x.bags for x in picked]), np.concatenate([x.numeric for x in picked])

    def shuffled(self, order: RowOrder, step: int) -> Iterator[Batch]:
        """Yield the training batches from `step` on, without end. A thread reads ahead."""
        batch_size = min(order.batch_size, len(self))
        with ThreadPoolExecutor(1, "read") as reader:
            coming = reader.submit(self._stretch, order, step, None)
            while True:
                stretch = coming.result()
                starts = range(0, len(stretch.places), batch_size)
                all_keys = order.keys(step, len(starts), batch_size)
                coming = reader.submit(self._stretch, order, step := step + len(starts), stretch)
                for start, keys in zip(starts, all_keys, strict=True):
                    places = stretch.places[start : start + batch_size]
                    yield stretch.examples.take(places, batch_size, keys)

    def _stretch(self, order: RowOrder, step: int, before: _Stretch | None) -> _Stretch:
        of_rows, within = np.divmod(order.stretch(step), BLOCK_ROWS)
        is_wanted = np.zeros(len(self._block_starts) - 1, bool)
        is_wanted[of_rows] = True
        blocks = np.flatnonzero(is_wanted)
        # A file of one window is read once, and only its order changes between epochs.
        is_held = before and np.array_equal(before.blocks, blocks)
        examples = before.examples if before and is_held else self.read(blocks)
        held_at = (np.cumsum(is_wanted) - 1) * BLOCK_ROWS
        return _Stretch(blocks, examples, held_at[of_rows] + within)

    def in_order(self, batch_size: int) -> Iterator[Batch]:
        """Yield every example once, in batches of whole blocks or of all the rows."""
        blocks, count = len(self._block_starts) - 1, -(-batch_size // BLOCK_ROWS)
        for first in range(0, blocks, count):
            examples = self.read(np.arange(first, min(first + count, blocks)))
            yield examples.take(np.arange(len(examples)), batch_size)


def _read(file: Any, dtype: np.dtype, starts: Array, blocks: Array) -> Array:
    """Read some blocks into one array. `starts` has the index of each block's first record."""
    lengths = starts[blocks + 1] - starts[blocks]
    records = np.empty(lengths.sum(), dtype)
    unfilled, size = records.view(np.uint8).data, dtype.itemsize
    for start, length in zip(
        (starts[blocks] * size).tolist(), (lengths * size).tolist(), strict=True
    ):
        if os.preadv(file.fileno(), [unfilled[:length]], start) != length:  # Any thread may read.
            raise OSError(f"{file.name} ends too soon. Delete its folder.")
        unfilled = unfilled[length:]
    return records
