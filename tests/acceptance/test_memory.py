"""No request within the limits grows the API by more than 200 MB and a few times its body."""

import gzip
import io
import json
import sys
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.acceptance.processes import environment, serving
from tests.logs import as_workbook

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc."),
]
ROOM = 200e6
JSON = {"content-type": "application/json"}
LONG = "x" * 20_000


def parquet(user, **options):
    rows = len(user)
    table = pa.table({"user": user, "item": [1] * rows, "rating": [1.0, 2.0] * (rows // 2)})
    pa.parquet.write_table(
        table, file := io.BytesIO(), compression="zstd", store_schema=False, **options
    )
    return file.getvalue()


def repeats(short, long):
    return pa.DictionaryArray.from_arrays([0] * short + [1] * long, ["a", LONG])


def far_cell():
    import openpyxl

    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "user", 1
    book.save(file := io.BytesIO())
    return file.getvalue()


def packed(text):
    return gzip.compress(text.encode(), 1)


FILES = {
    "repeated.parquet": lambda: (
        Path(__file__).parents[1] / "tasks/data/saved/repeated-text.parquet"
    ).read_bytes(),
    "late.parquet": lambda: parquet(repeats(10_000, 50_000)),
    "one page.parquet": lambda: parquet(["x" * 200_000] * 1000, use_dictionary=False),
    "lists.parquet": lambda: parquet(
        pa.FixedSizeListArray.from_arrays(pa.repeat(1, 30_000_000), 100_000)
    ),
    "far cell.xlsx": far_cell,
    "long cells.xlsx": lambda: as_workbook(A=[["user", "rating"], *[[LONG, 1]] * 500]),
    "narrow.csv.gz": lambda: packed("user,item,rating\n" + "a,1,1\nb,2,2\n" * 3_000_000),
    "distinct.csv.gz": lambda: packed(
        "user,item,rating\n" + "".join(f"{x:x},{x},{x % 5}\n" for x in range(2_000_000))
    ),
    "wide.csv.gz": lambda: packed(
        ",".join(f"c{x}" for x in range(4000))
        + ",user,item,rating"
        + ("\n" + "1," * 4002 + "1") * 4000
    ),
    "one line.csv.gz": lambda: packed("," * 60_000_000),
    "nested.jsonl.gz": lambda: packed('{"user": [' + "[[]]," * 10_000_000 + "1]}"),
    "keys.jsonl": lambda: "".join(f'{{"k{x % 300}":1}}\n' for x in range(100_000)).encode(),
}


def rows_of(row, count):
    return f'{{"rows": [{",".join([row] * count)}]}}'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    with serving(folder, environment(folder), workers=1) as (process, api):
        job = api.wait(api.submit())
        api.predict(job, [{"user": "1", "item": "1", "age": 1}])
        yield Path(f"/proc/{process.pid}"), api, job


def growth(process, act):
    def kilobytes(name):
        return int((process / "status").read_text().split(name)[1].split()[0])

    (process / "clear_refs").write_text("5")  # The peak starts again from here.
    before, answer = kilobytes("VmRSS:"), act()
    return 1024 * (kilobytes("VmHWM:") - before), answer


@pytest.mark.parametrize("name", FILES)
def test_a_small_request_about_any_file_takes_bounded_memory(server, name):
    process, api, _ = server
    path = f"/v1/datasets/{(dataset := api.upload(FILES[name](), name))}"
    data = {"train": dataset, "label": "rating", "task": "regression"}
    for method, url, body in (
        ("GET", path, None),
        ("POST", f"{path}/columns", {}),
        ("POST", f"{path}/suggest", {"label": "rating"}),
        ("POST", "/v1/jobs/validate", {"data": data, "embedding": {"columns": ["user", "item"]}}),
    ):
        grown, answer = growth(process, partial(api.http.request, method, url, json=body))
        assert answer.status_code in (200, 422) and grown < ROOM, url


BODIES = {
    "too many rows": ("predict", lambda: rows_of("{}", 8_000_000), "at most 100000 items"),
    "bad rows": ("predict", lambda: rows_of("{}", 100_000), "over 100 faults"),
    "no rows": ("recommend", lambda: rows_of("1", 100_000), "over 100 faults"),
    "one large row": (
        "predict",
        lambda: rows_of('{"a":[' + "[]," * 8_000_000 + "1]}", 1),
        "too large",
    ),
    "many large rows": (
        "predict",
        lambda: rows_of('{"a":[' + "[[]]," * 100_000 + "1]}", 16),
        "Add",
    ),
    "a long option": ("recommend", lambda: '{"k":[' + "{}," * 8_000_000 + "1]}", "too large"),
    "candidates": ("recommend", lambda: '{"candidates":[' + "[]," * 2_000_000 + "1]}", "at most"),
    "fields": ("evaluate", lambda: json.dumps(dict.fromkeys(range(99_000), 1)), "over 100 faults"),
    "values": ("evaluate", lambda: '{"data":[' + "{}," * 1_300_000 + "1]}", "100,000 values"),
    "sources": (
        "evaluate",
        lambda: json.dumps({"data": [dict.fromkeys("abcdefghijklmnopqr", 1)] * 5000}),
        "over 100 faults",
    ),
}


@pytest.mark.parametrize("kind", BODIES)
def test_any_body_takes_memory_in_proportion_to_its_size(server, kind):
    (process, api, job), (action, make, said) = server, BODIES[kind]
    url, body = f"/v1/jobs/{job['id']}/{action}", make()
    grown, answer = growth(process, partial(api.http.post, url, content=body, headers=JSON))
    assert answer.status_code == 422 and said in answer.text
    assert len(answer.json()["errors"]) <= 100 and grown < ROOM + 4 * len(body)


def test_a_million_recommendations_are_passed_on_as_text(server):
    process, api, _ = server
    rows = "".join(f"u{x % 9},{x % 1000:036},1,{x % 5}\n" for x in range(5000))
    train = api.upload(f"user,item,age,rating\n{rows}".encode())
    job = api.wait(api.submit({"data": {"train": train}, "training": {"epochs": 1}}))
    body = {"rows": [{"user": "u1", "age": 1}] * 1000, "k": 1000, "exclude_seen": False}
    url = f"/v1/jobs/{job['id']}/recommend"
    grown, answer = growth(process, partial(api.http.post, url, json=body))
    assert answer.content.count(b'"score"') == 1_000_000 and grown < ROOM
