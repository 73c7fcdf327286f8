"""The files in `saved/` are mostly `reference.csv`, as other programs and people save it."""

from pathlib import Path

import pytest

from rowwise_tasks.data.columns import Columns
from rowwise_tasks.data.labels import Label
from rowwise_tasks.data.sources import BadFile
from tests.tasks.data.reading import read_file

SAVED = Path(__file__).with_name("saved")
IDS = "user_id", "item_id", "city", "member"


def read(name, **form):
    columns = Columns(IDS, ("price", "discount"), (Label("rating"),), time="date")
    return read_file(SAVED / name, None, columns, **form)


REFERENCE = read("reference.csv").rows
PRICES, TIMES = REFERENCE["numeric_0"], REFERENCE["time"]
SAME = (
    *("array.json", "export.zip", "key-case.jsonl", "ratings.xlsx", "utf16.txt"),
    *("date-day-first.csv", "date-dots.csv", "date-month-first.csv", "date-month-name.csv"),
    *("decimal-comma.csv", "percent.csv", "space-thousands.csv", "thousands-commas.csv"),
    *("repeated-header.csv", "time-unpadded.csv", "title-meta.csv", "title-rating.csv"),
    "units-in-cells.csv",
)
CHANGED = {
    "unicode-minus.csv": {"numeric_0": [-x if x < 900 else x for x in PRICES]},
    "time-nosec.csv": {"time": [x + 9 * 3600 + 300 for x in TIMES]},
    "time-git.csv": {"time": [x + 8 * 3600 + 301 for x in TIMES]},
    "time-9999.csv": {"time": [*TIMES[:-1], 253402214400]},
    "decimal-ids.parquet": {"id_1": [str(int(x) - 101) for x in REFERENCE["id_1"]]},
}
REFUSED = {
    "two-stray-quotes.csv": "line 6: a stray quote",
    "tsv-unbalanced.tsv": "line 6: a stray quote",
    "grand-total.csv": "line 62: its last row looks like a total",
    "total-first.csv": "line 2: its first row looks like a total",
    "cp1252.csv": "line 2, column 'city'.* set data.format.encoding",
}


def upload(api, name):
    return api.upload((SAVED / name).read_bytes(), name)


@pytest.mark.parametrize("name", [*SAME, *CHANGED])
def test_a_job_reads_the_right_values(name):
    assert read(name).rows == REFERENCE | CHANGED.get(name, {})


def test_truth_values_and_marks_for_a_blank_are_numbers():
    truths = read("bool-number.csv").rows
    assert truths == read("bool-number.jsonl").rows and truths["numeric_1"][:3] == [1, 1, 0]
    for name in ("mysql-null.csv", "dash-null.csv"):
        prices = read(name).rows["numeric_0"]
        assert prices[1] is None and all(
            x in (None, y) for x, y in zip(prices, PRICES, strict=True)
        )
    assert read("rare-thousands.csv").rows["numeric_0"][:2] == [15101, 0]


def test_the_preview_the_columns_the_suggestion_and_a_job_agree(api):
    for name in (*SAME, *CHANGED, "mysql-null.csv", "dash-null.csv", "sci-ids.csv"):
        path = f"/v1/datasets/{upload(api, name)}"
        preview, found = (
            api.call("GET", path, 200),
            api.call("POST", f"{path}/columns", 200, json={}),
        )
        assert preview["columns"] == [x["name"] for x in found["columns"]], name
        assert (preview["columns"][0], preview["rows"][0][0], found["rows"]) == (
            "user_id",
            "u3",
            60,
        )
        suggestion = api.call("POST", f"{path}/suggest", 200, json={"label": "rating"})
        spec = suggestion["spec"]
        assert spec["data"]["numeric"][:2] == ["price", "discount"], name
        assert tuple(spec["embedding"]["features"]) == IDS, name
        assert spec["data"]["transforms"]["date"] == {"type": "calendar", "trend": True}, name
        warnings = api.call("POST", "/v1/jobs/validate", 200, json=spec)["warnings"]
        assert warnings == [f"/data/train: {x}" for x in suggestion["warnings"]], name
    assert "A spreadsheet has cut their last digits" in warnings[0]


@pytest.mark.parametrize("name", REFUSED)
def test_a_job_and_the_suggestion_name_the_same_fault(api, name):
    with pytest.raises(BadFile, match=REFUSED[name]) as refusal:
        read(name)
    faults = api.faults(f"/v1/datasets/{upload(api, name)}/suggest", {"label": "rating"})
    assert faults == {"/format": str(refusal.value)}


def test_a_file_that_quotes_nothing_can_say_so():
    assert read("tsv-unbalanced.tsv", quotes=False).rows["label_0"] == REFERENCE["label_0"]


@pytest.mark.parametrize(
    ("name", "column"),
    [("pandas-index.parquet", "__index_level_0__"), ("binary-column.parquet", "thumb")],
)
def test_what_is_no_input_is_left_out(api, name, column):
    suggestion = api.client.suggest(upload(api, name), label="rating")
    assert column in suggestion["left_out"] and column not in str(suggestion["spec"])


def test_uuids_are_their_usual_text():
    found = read_file(SAVED / "uuid.parquet", None, Columns(("user_id",), ()))
    assert found.rows["id_0"][0] == "ffffffff-ffff-ffff-ffff-ffffffffffff"
