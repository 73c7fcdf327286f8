"""One log gives one result, whatever kind of file holds it."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from rowwise.encoding.frames import as_dicts
from tests.logs import as_csv, as_json_lines, as_parquet, as_text, as_workbook, log_rows, log_spec

ROWS = log_rows()
CSV, NAMES = as_csv(ROWS), list(ROWS[0])
BODY = CSV.split(b"\n", 1)[1]
CELLS = [[as_text(x) if isinstance(x, list) else x for x in row.values()] for row in ROWS]


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def sparse(row):
    """With no key for a blank, null for a weight of 1, and ids now as numbers and now as text."""
    user = row["user"] if row["slot"] else as_text(row["user"])
    user = float(user) if row["slot"] == 1 and user is not None else user
    row = row | {"user": user, "strengths": [None if x == 1 else x for x in row["strengths"]]}
    return {key: x for key, x in row.items() if x not in (None, [])}


FILES = {
    "a.parquet": (as_parquet(ROWS), {}),
    "a.jsonl": (as_json_lines(ROWS), {}),
    "sparse.NDJSON": (b"\xef\xbb\xbf\r\n" + as_json_lines(map(sparse, ROWS)), {}),
    "a.jsonl.gz": (gzip.compress(as_json_lines(ROWS)), {}),
    "a.csv.bz2": (bz2.compress(CSV), {}),
    "a.csv.xz": (lzma.compress(CSV), {}),
    "a.csv.zst": (pa.compress(CSV, "zstd", asbytes=True), {}),
    "a.zip": (zipped(**{"a.csv": CSV, "__MACOSX/._a.csv": b"x"}), {}),
    "export.zip": (zipped(**{"out/a.parquet": as_parquet(ROWS)}), {}),
    "array.json": (json.dumps(ROWS, indent=2).encode("utf-16"), {}),
    "cases.jsonl": (
        as_json_lines([ROWS[0], *({k.upper(): x[k] for k in x} for x in ROWS[1:])]),
        {},
    ),
    "joined.csv": (as_csv(ROWS[:100]) + as_csv(ROWS[100:]), {}),
    "a.xlsx": (as_workbook(Notes=[["Made today"]], Log=[["My log"], [], NAMES, *CELLS]), {}),
    "part-0": (gzip.compress(as_parquet(ROWS)), {"type": "parquet", "compression": "gzip"}),
    "colons.dat": (BODY.replace(b",", b"::"), {"columns": NAMES}),
    "bom.dat": (b"\xef\xbb\xbf" + BODY.replace(b",", b"::"), {"columns": NAMES, "delimiter": "::"}),
    "titled.txt": (b"|1x3 My log\n" + BODY.replace(b",", b", "), {"columns": NAMES}),
    "skipped.tsv": (
        b'a "b\n\t\tc\n' + BODY.replace(b",", b"\t"),
        {"columns": NAMES, "skip_rows": 2},
    ),
    "trailing.csv": (
        BODY.replace(b"\r", b",").replace(b"2024-01-", b"2024/01/"),
        {"columns": NAMES},
    ),
    "header after all.csv": (CSV, {"columns": NAMES[::-1]}),
}


def contents(encoder, *files):
    found = (file.read() for file in files)
    return encoder.to_arrays(), [(x.bags, x.codes, x.labels, x.weights) for x in found]


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_examples_of_the_clean_csv(api, encode, name):
    content, form = FILES[name]
    spec = log_spec({"source": api.upload(content, name), "format": form})
    stored = api.call("POST", "/v1/jobs/validate", 200, json=spec)["spec"]
    np.testing.assert_equal(contents(*encode(stored)), contents(*encode(log_spec(api.upload(CSV)))))


def test_several_files_of_any_kinds_are_one_set(api, encode):
    parts = [
        api.upload(as_parquet(ROWS[:100]), "a.parquet"),
        {"source": api.upload(as_csv(ROWS[100:300])), "format": {"skip_rows": None}},
        {"source": api.upload(as_json_lines(ROWS[300:]), "c.jsonl"), "format": {"skip_rows": 0}},
    ]
    spec = log_spec(parts)
    spec["data"]["format"]["skip_rows"] = 3
    answer = api.call("POST", "/v1/jobs/validate", 200, json=spec)
    assert "a.parquet: a file of its type has no use for skip_rows" in answer["warnings"][0]
    whole = encode(log_spec(api.upload(CSV)))
    np.testing.assert_equal(contents(*encode(answer["spec"])), contents(*whole))


def with_cell(**cells):
    return [*ROWS[:4], ROWS[4] | cells, *ROWS[5:]]


REFUSED = {
    "a.csv, line 6, column 'slot': '10' is not a whole number from 0 to 9": as_csv(
        with_cell(slot=10)
    ),
    "a.parquet, row 5, column 'slot': '-1' is not a whole": as_parquet(with_cell(slot=-1)),
    "a.parquet, row 1, column 'user': 1e+17 has lost": as_parquet(with_cell(user=1e17)[4:]),
    "a.jsonl, line 5, column 'price': 'low' is not": as_json_lines(with_cell(price="low")),
    "a.jsonl, line 5, column 'user': The cell holds several": as_json_lines(with_cell(user=[1, 2])),
    "a.jsonl, line 601: it is not JSON": as_json_lines(ROWS) + b'{"user": 1',
    "a.json, line 1: it holds no object": b"[1]",
    "a.json, line 2: it is not JSON (Expecting ',' or ']')": b'[{"user": 1}\n',
    "a.jsonl, line 2, is not utf-8 text": b'{"user": 1}\n{"user": "Z\xfcrich"}',
    "a.jsonl, line 1: it is too large": b'{"user": [' + b"[]," * 600_000 + b"1]}",
    "a.jsonl, line 5, column 'user': The cell has half": as_json_lines(with_cell(user="\ud800")),
    "a.xlsx cannot be read as a workbook": CSV,
    "a.csv, line 6, column 'tags': The cell has 1 ids, and 'strengths' has 2": as_csv(
        with_cell(tags=["a"], strengths=[1, 2])
    ),
    "a.csv, line 6, column 'weight': A sample weight": as_csv(with_cell(weight=-1)),
    "a.csv, line 6, column 'day': '2/30/24' is not a date": as_csv(with_cell(day="2/30/24")),
    "a.csv, line 6, column 'action': The label is blank": as_csv(with_cell(action=None)),
    "a.csv, line 6, column 'action': 'Click.' is nearly": as_csv(with_cell(action="Click.")),
    "a.csv, line 6, column 'day': Some times are numbers": as_csv(with_cell(day=1704067200000)),
    "a.csv, line 6, column 'action': The row repeats the header": as_csv(
        with_cell(action="action")
    ),
    "a.csv, line 6, column 'tags': The cell is a list": as_csv(
        with_cell(tags="['a']", strengths=None)
    ),
    "a.zip holds 2 files (x, y)": zipped(x=CSV, y=CSV),
    "a.csv.gz: EOFError": gzip.compress(CSV)[:-100],
    "a.parquet cannot be read as Parquet": CSV,
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_names_its_file_and_its_place(api, message):
    name = message.split()[0].rstrip(",:")
    spec = log_spec(api.upload(REFUSED[message], name))
    assert message in api.faults("/v1/jobs", spec)["/data/train"]


def test_an_upload_of_any_kind_shows_its_first_rows(api):
    for name in ("a.parquet", "a.jsonl.gz", "a.zip"):
        shown = api.call("GET", f"/v1/datasets/{api.upload(FILES[name][0], name)}", 200)
        assert (shown["columns"], len(shown["rows"]), shown["rows"][0][1]) == (NAMES, 10, "007")


@pytest.mark.parametrize("ids", ["vocabulary", "hash"])
@pytest.mark.parametrize("trained_on", ["a.parquet", "a.csv"])
def test_a_data_frames_ids_are_the_same_in_parquet_csv_and_a_request(api, encode, trained_on, ids):
    columns = {
        "truth": [True, False, True],
        "price": np.float32([0.99, 1.5, 2]),
        "day": pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03"]),
        "moment": pd.to_datetime(["2024-01-01 10:00", "2024-01-02 00:30", "2024-01-03 00:10"]),
    }
    frame = pd.DataFrame(columns | {"y": [1, 2, 3]})
    files = {"a.parquet": frame.to_parquet(), "a.csv": frame.to_csv(index=False).encode()}
    train = api.upload(files.pop(trained_on), trained_on)
    data = {"train": train, "validation": api.upload(*files.popitem()[::-1]), "label": "y"}
    table = {"ids": ids, "vocabulary_size": 1000 if ids == "hash" else None}
    embedding = {"tables": {"t": table}, "features": {name: {"table": "t"} for name in columns}}
    encoder, train, other, _ = encode(
        {"data": data | {"task": "regression"}, "embedding": embedding}
    )
    assert train.read().ids.all()
    np.testing.assert_array_equal(other.read().ids, train.read().ids)
    np.testing.assert_array_equal(encoder.encode(as_dicts(frame))[0].T, train.read().ids)


def test_ids_and_weights_pair_by_their_places(api, encode):
    rows = [row | {"tags": ["a", "", "b"], "strengths": [3, 9, ""]} for row in ROWS]
    encoder, train, _, _ = encode(log_spec(api.upload(as_csv(rows))))
    for bags in (train.read().bags, encoder.encode(rows)[0]):
        start = bags.lengths[0, :4].sum()
        assert bags.weights[start : start + 2] * 10**0.5 == pytest.approx([3, 1])
