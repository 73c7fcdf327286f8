"""What the preview and the columns route make of a file, with no column named to go by."""

import encodings
import gzip
import pkgutil

import pytest

from tests.logs import as_workbook

ROWS = "u1,3,4.5\nu2,1,2\nu1,2,1\n"
NAMES = ["user", "age", "rating"]


def seen(api, content, name="a.csv", **form):
    path = f"/v1/datasets/{api.upload(content, name)}"
    found = api.call("POST", f"{path}/columns", 200, json={"format": form})
    if not form:
        preview = api.call("GET", path, 200)
        assert preview["columns"] == [x["name"] for x in found["columns"]]
        assert preview["warnings"] == found["warnings"]
    return found


@pytest.mark.parametrize(
    "above",
    [
        "My ratings\n\n",
        "Ratings,,\n,,\n",
        "Rows,3\nMade by,me\n",
        "sep=,\n",
        "From,2024,\n",
        "Who,,What\n",
        "a, b, c, d, e\n",
    ],
)
def test_the_header_is_found_under_whatever_stands_above(api, above):
    found = seen(api, f"{above}user,age,rating\n{ROWS}".encode())
    assert ([x["name"] for x in found["columns"]], found["rows"]) == (NAMES, 3)
    assert "what stands above is not read" in found["warnings"][0]


@pytest.mark.parametrize(
    "content",
    [ROWS, ROWS.replace(",", "::"), "|1x3 Title\n" + ROWS.replace(",", ", "), "a,x\nb,y\na,z\n"],
)
def test_a_first_row_of_data_is_not_taken_for_a_header_without_a_word(api, content):
    assert "name its columns in data.format.columns" in seen(api, content.encode())["warnings"][-1]


@pytest.mark.parametrize("header", ["0,1,2", "user,2023,rating", ",age,rating"])
def test_an_unusual_header_is_still_one(api, header):
    assert seen(api, f"{header}\n{ROWS}".encode())["warnings"] == []


def test_columns_with_a_blank_or_repeated_name_are_shown_and_left_out(api):
    content = b",user,x,x,,y\n" + b"".join(b"%d,u%d,1,2,3,%d\n" % (i, i % 2, i) for i in range(9))
    repeated = "columns 3 and 4 have that name"
    reasons = ["column 1 has no name", None, repeated, repeated, "column 5 has no name", None]
    assert [x["unusable"] for x in seen(api, content)["columns"]] == reasons
    left_out = api.client.suggest(api.upload(content), label="y")["left_out"]
    assert left_out == {"": f"{reasons[0]}; {reasons[4]}", "x": repeated}


def test_a_workbooks_largest_sheet_is_read_unless_one_is_named(api):
    book = as_workbook(Notes=[["note"], ["a"]], Data=[[], [None, *NAMES], [None, "a\nb", 1.479, 2]])
    found = seen(api, book, "a.xlsx")
    assert [x["examples"] for x in found["columns"] if x["name"]] == [["a\nb"], ["1.479"], ["2"]]
    assert found["warnings"] == [found["warnings"][0]] and "not 'Notes'" in found["warnings"][0]
    assert seen(api, book, "a.xlsx", sheet="Notes")["columns"][0]["name"] == "note"
    path = f"/v1/datasets/{api.upload(book, 'a.xlsx')}/columns"
    assert "Did you mean 'Data'" in api.faults(path, {"format": {"sheet": "Dat"}})["/format"]


def test_a_workbooks_fault_has_the_sheets_own_row(api):
    rows = [[], [], NAMES, ["a\nb\nc", 1, 2], ["d", "old", 2]]
    data = {
        "train": api.upload(as_workbook(A=rows), "a.xlsx"),
        "numeric": ["age"],
        "label": "rating",
    }
    spec = {"data": data | {"task": "regression"}, "embedding": {"columns": ["user"]}}
    assert "a.xlsx, row 5, column 'age'" in api.faults("/v1/jobs", spec)["/data/train"]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_gzip_file_under_a_plain_name_is_refused_with_the_setting(api, name):
    path = f"/v1/datasets/{api.upload(gzip.compress(ROWS.encode(), mtime=0), name)}"
    assert "compression" in api.faults(f"{path}/columns", {})["/format"]
    assert "compression" in api.call("GET", path, 200)["warnings"][0]


def test_no_encoding_and_no_surrogate_is_a_crash(api):
    content = b'{"a\\ud800": 1, "b": "+2AA-\\u00e9\xc3\xa9"}\n' * 3
    paths = [f"/v1/datasets/{api.upload(content, name)}" for name in ("a.jsonl", "a.csv")]
    assert api.call("GET", paths[0], 200)["columns"] == ["a\\ud800", "b"]
    for codec in pkgutil.iter_modules(encodings.__path__):
        for path in paths:
            answer = api.http.post(f"{path}/columns", json={"format": {"encoding": codec.name}})
            assert answer.status_code in (200, 422), codec.name
    assert "/format/encoding" in api.faults(f"{path}/columns", {"format": {"encoding": "punycode"}})
