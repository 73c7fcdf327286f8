"""Parsed rows on disk, whose ids are stored as each batch's distinct texts and their indices."""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from rowwise_tasks.data import ids, parsed

SCHEMA = pa.schema({"id_0": pa.dictionary(pa.int32(), pa.string()), "label": pa.float64()})
ROW = st.tuples(st.sampled_from(["", "a", "b", "é", *map(str, range(9))]), st.booleans())


@given(st.lists(st.lists(ROW)), st.integers(1, 3))
def test_rows_come_back_in_even_batches_and_only_their_own_ids_are_counted(batches, min_count):
    texts = [text for rows in batches for text, is_kept in rows if is_kept]
    with TemporaryDirectory() as folder, patch.object(parsed, "SPLIT_ROWS", 4):
        with parsed.writing(path := Path(folder, "rows"), SCHEMA) as writer:
            for rows in batches:
                columns = [[text for text, _ in rows], [len(text) or None for text, _ in rows]]
                batch = pa.record_batch(columns, schema=SCHEMA)
                writer.write(batch.filter(pa.array([kept for _, kept in rows], pa.bool_())))
        stored = parsed.Parsed(path)
        pieces, labels = (list(stored.column(name)) for name in SCHEMA.names)
    assert (len(stored), stored.schema) == (len(texts), SCHEMA)
    assert [x.to_pylist() for x in pieces] == [texts[i : i + 4] for i in range(0, len(texts), 4)]
    assert [x for piece in labels for x in piece.to_pylist()] == [len(x) or None for x in texts]
    assert all(len(piece.dictionary) <= len(piece) for piece in pieces)

    known = ids.vocabulary_of(pieces, min_count)
    wanted = sorted({text for text in texts if text and texts.count(text) >= min_count})
    assert [known[index].decode() for index in range(len(known))] == wanted
    rows = [row for _, found in ids.rows_by_piece(known, pieces, False) for row in found]
    assert rows == [wanted.index(text) + 1 if text in wanted else 0 for text in texts]


def test_columns_that_are_read_side_by_side_hold_no_file_open(tmp_path):
    with parsed.writing(tmp_path / "rows", SCHEMA) as writer:
        writer.write(pa.record_batch([["a"], [1.0]], schema=SCHEMA))
    columns = [parsed.Parsed(tmp_path / "rows").column(name) for name in SCHEMA.names]
    assert [next(column).to_pylist() for column in columns] == [["a"], [1.0]]
    assert str(tmp_path / "rows") not in [file.path for file in psutil.Process().open_files()]
