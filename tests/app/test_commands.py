"""The commands in this process, against the API in this process."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import jsonschema
import numpy as np
import pandas as pd
import pytest

from rowwise_app.cli import commands, inspecting, predict, spec_file, training
from rowwise_app.client import ApiError, Client
from rowwise_tasks.store import schema
from tests.shop import as_csv, items_of, purchases


@pytest.fixture
def rowwise(api, monkeypatch, capfd, tmp_path):
    monkeypatch.chdir(tmp_path)
    for module in (inspecting, training, predict):
        monkeypatch.setattr(module, "connect", lambda *_: nullcontext(api.client))

    def run(*arguments, status=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["rowwise", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            commands.run()
        printed = capfd.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


def orders():
    rng, rows = np.random.default_rng(0), 2000
    shop, visits = rng.integers(100, 160, rows), rng.geometric(0.1, rows)
    chance = 0.1 + 0.3 * (shop * 7 % 3 == 0) + visits / 100
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "note\n#: x": "same",
            "day": pd.date_range("2024-01-01", periods=100).repeat(20),
            "c1": shop,
            "c2": visits,
            "zone": [f"{zone:03}" for zone in rng.integers(0, 9, rows)],
            "spent": rng.lognormal(size=rows),
            "tags": ["|".join(rng.choice(list("abcdef"), 3)) for _ in range(rows)],
            "bought": np.where(rng.random(rows) < chance, "yes", "no"),
        }
    )


def test_init_finds_each_columns_use_in_any_format(rowwise, tmp_path):
    frame, json_schema = orders(), json.loads(rowwise("schema").out)
    frame.to_csv("plain.csv", index=False)
    frame.to_csv("excel.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
    frame.to_parquet("typed.parquet")
    specs = []
    for name, *flags in (
        ("plain.csv",),
        ("excel.csv",),
        ("excel.csv", "--decimal", ","),
        ("typed.parquet",),
    ):
        printed = rowwise("init", name, "--label", "bought", *flags)
        (tmp_path / "spec.yaml").write_text(printed.out)
        specs.append(spec := spec_file.read(tmp_path / "spec.yaml"))
        jsonschema.validate(spec, json_schema)
        assert json.loads(rowwise("validate", "spec.yaml", "--json").out)["warnings"] == []
        for text in ("'row': it is unique", "x': it is constant"):
            assert text in printed.out and text in printed.err
        del spec["name"], spec["data"]["train"]
        spec["data"].pop("format", None)
    assert specs[0] == specs[1] == specs[2] == specs[3]
    assert (spec["data"]["numeric"], spec["data"]["positive_label"]) == (
        ["day", "c1", "c2", "spent"],
        ["yes"],
    )
    assert list(spec["embedding"]["features"]) == ["c1", "zone", "tags"]
    assert spec["embedding"]["features"]["tags"]["separator"] == "|"
    said = rowwise("init", "excel.csv", "--label", "spent", "--decimal", ".", status=2).err
    assert "line 3, column 'spent'" in said and "--decimal is '.'" in said


def test_init_names_what_keeps_a_column_from_being_numbers(rowwise):
    frame = orders().astype({"spent": str})
    frame.loc[5, "spent"] = "#DIV/0!"
    frame["cost"], frame["day"] = (
        "$" + frame["c2"].astype(str),
        frame["day"].dt.strftime("%d.%m.%Y"),
    )
    frame.to_csv("a.csv", index=False)
    printed = rowwise("init", "a.csv", "--label", "bought")
    fault = "line 8, column 'spent': '#DIV/0!' is not a number"
    assert fault in printed.err and "hour and weekday of 'day'" in printed.err
    assert "numeric: [day, c1, c2, cost]" in printed.out
    assert fault in rowwise("init", "a.csv", "--label", "spent", status=2).err


def test_init_tells_thousands_marks_from_decimal_ones_and_from_lists(rowwise):
    frame = orders()
    frame["price"], frame["units"] = (
        (frame["spent"] * 900).map(form.format) for form in ("{:,.2f}", "{:,.0f}")
    )
    frame["aisles"] = [f"{100 + n % 9},{100 + n % 7},{100 + n % 5}" for n in range(len(frame))]
    frame["day"] = frame["day"].dt.strftime("%m/%d/%Y")
    frame.to_csv("a.csv", index=False)
    printed = rowwise("init", "a.csv", "--label", "bought", "--json")
    spec = json.loads(printed.out)
    assert spec["data"]["numeric"] == ["day", "c1", "c2", "spent", "price", "units"]
    assert spec["embedding"]["features"]["aisles"]["separator"] == ","
    assert "'aisles'" not in printed.err and "hour and weekday of 'day'" in printed.err
    assert re.search("Warning: .*'units': .* could be .* --decimal", printed.err)


def test_a_file_marked_as_utf8_is_not_read_in_the_training_files_encoding_silently(
    rowwise, api, train, tmp_path
):
    text = as_csv(purchases()).decode()
    (tmp_path / "old.csv").write_text(text, "cp1252")
    (tmp_path / "new.csv").write_text("n," + text.strip().replace("\n", "\n1,"), "utf-8-sig")
    rowwise("init", "old.csv", "--encoding", "cp1252", "--label", "stars", "-o", "spec.yaml")
    job = rowwise("train", "spec.yaml", "--detach", "--set", "training.epochs=1").out.strip()
    train({"id": job})
    marked, told = (rowwise("predict", job, "new.csv", *x) for x in ((), ("--encoding", "utf-8")))
    assert "marked as UTF-8, so it is not read as cp1252" in marked.err
    assert "Warning" not in told.err and marked.out == told.out
    evaluation = api.client.evaluate(job, api.client.upload("new.csv")["id"])
    assert "marked as UTF-8" in str(evaluation["warnings"])


def test_a_folder_of_parts_serves_every_command(rowwise, api, train, tmp_path):
    frame = orders().drop(columns="day")
    frame.to_parquet("out", partition_cols=["zone"], index=False)
    (tmp_path / "out/_SUCCESS").touch()
    rowwise("init", "out", "--label", "bought", "-o", "spec.yaml")
    assert "zone" in spec_file.read(tmp_path / "spec.yaml")["embedding"]["features"]
    job = rowwise("train", "spec.yaml", "--detach", "--set", "training.epochs=1").out.strip()
    assert train({"id": job})["status"] == "succeeded"
    scored = json.loads(rowwise("predict", job, "out", "--json").out)
    by_row = {int(x["row"]): x["prediction"] for x in scored}
    expected = api.client.predict(job, frame)["predictions"]
    assert [by_row[row] for row in frame["row"]] == pytest.approx(expected, abs=1e-6)


def test_a_file_is_scored_in_the_models_notation(rowwise, train, tmp_path):
    rows = (f"u{n % 3};{n}.{n:03},5;{n % 5}" for n in range(1, 60))
    (tmp_path / "a.csv").write_text("\n".join(["user;price;y", *rows]))
    rowwise("init", "a.csv", "--label", "y", "-o", "spec.yaml")
    train({"id": (job := rowwise("train", "spec.yaml", "--detach").out.strip())})
    (tmp_path / "new.csv").write_text("user;price\nu1;41.479\nu1;41479\n")
    printed = rowwise("predict", job, "new.csv", "--json")
    assert len({x["prediction"] for x in json.loads(printed.out)}) == 1
    assert "Warning" not in printed.err


def test_init_keeps_a_unique_amount_and_says_which_label_is_positive(rowwise):
    frame, rng = orders(), np.random.default_rng(1)
    frame["sqft"], frame["ticket"] = (rng.permutation(10**6)[: len(frame)] for _ in range(2))
    frame["product_views"] = frame.pop("c2")
    frame["bought"] = np.where(frame["sqft"] > 3e5, "On", "Not on")
    frame.to_csv("a.csv", index=False)
    printed = rowwise("init", "a.csv", "--label", "bought")
    assert "'On' is taken as positive" in printed.err and "'ticket': it is unique" in printed.err
    assert "positive_label: ['On']" in printed.out  # YAML 1.1 would take a bare On for true.
    assert "numeric: [day, c1, spent, sqft, product_views]" in printed.out


def test_a_mistake_gets_one_message(rowwise, api, tmp_path):
    orders().to_csv("a.csv", index=False)
    (tmp_path / "bad.yaml").write_text(
        "data: {train: a.csv, label: spent, task: binary}\nembedding: {columns: [c1]}"
    )
    for arguments, message in (
        (("init", "a.csv"), "--label: Name the label"),
        (("init", "a.csv", "--label", "bougt"), "Did you mean 'bought'"),
        (("init", "a.csv", "--label", "tags"), "--positive-label"),
        (("init", "a.csv", "--user", "c1"), "--item"),
        (("init", "a.csv", "--label", "spent", "--decimal", "x"), "--decimal: decimal must be"),
        (("init", "a.csv", "--label", "spent", "-o", "a.csv"), "exists already"),
        (("validate", "bad.yaml"), "A binary label is 0, 1"),
        (("train", "bad.yaml", "--set", "epochs"), "FIELD=VALUE"),
        (("sweep", "bad.yaml"), "needs `spec`"),
        (("show", "@last"), "no job yet"),
        (("logs", "job_0"), "There is no job 'job_0'"),
        (("jobs", "--status", "done"), "/status"),
        (("download", "shop"), "There is no model 'shop'"),
        (("model", "My Model"), "A model's name has letters"),
        (("model", "shop/eu"), "no model's name, has a '/'"),
        (("show", "My Job"), "no such job"),
    ):
        printed = rowwise(*arguments, status=2)
        assert printed.out == "" and printed.err.count("Error: ") == 1 and message in printed.err
    faults = json.loads(rowwise("validate", "bad.yaml", "--json", status=2).out)["errors"]
    assert faults[0]["pointer"] == "/data/train"
    assert list(api.client.datasets()) == []


def test_a_job_is_looked_after_and_lists_a_file_of_users(rowwise, api, train, tmp_path):
    rows = [row | {"item": row["item"].replace("03é", "=1+1")} for row in purchases()]
    (tmp_path / "shop.csv").write_bytes(as_csv(rows))
    rowwise("init", "shop.csv", "--user", "user", "--item", "item", "-o", "spec.yaml")
    changes = (
        "--set",
        "training.epochs=1",
        "--set",
        "data.validation_fraction=0",
        "--set",
        'name="\\e[2J"',
    )
    first, second = (rowwise("train", "spec.yaml", "--detach", *changes).out.strip() for _ in "12")
    assert len(list(api.client.datasets())) == 1
    assert "Waiting for: A cpu worker" in rowwise("show", second).out
    assert json.loads(rowwise("cancel", "@last", "--json").out)["status"] == "cancelled"
    rowwise("watch", second, status=1)
    assert json.loads(rowwise("delete", second, "--json").out) == {"deleted": [second]}
    train({"id": first})
    assert json.loads(rowwise("watch", first, "--json").out)["status"] == "succeeded"
    for text in (rowwise("jobs").out, rowwise("show", first).out):
        assert first in text and "\x1b" not in text
    assert json.loads(rowwise("logs", first, "--json").out) == []

    (tmp_path / "users.csv").write_bytes(
        b"\xef\xbb\xbfUser;rank\r\n003;x\r\n\r\nnew;y\r\n001;z\r\n"
    )
    lists = list(
        csv.DictReader(io.StringIO(rowwise("recommend", first, "users.csv", "-k", 99).out))
    )
    everything = {row["item"].replace("=", "'=") for row in rows}
    assert {x["item"] for x in lists if x["User"] == "new"} == everything
    assert [x["rank_"] for x in lists if x["rank"] == "z"] == [str(n) for n in range(1, 33)]
    (tmp_path / "stock.csv").write_text("\n".join(["item", *items_of(rows, "001"), "gone"]))
    narrowed = rowwise("recommend", first, "users.csv", "--candidates", "stock.csv", "--json")
    assert {x["User"] for x in json.loads(narrowed.out)} == {"003", "new"}
    assert "lacks 1 of the candidates" in narrowed.err
    assert rowwise("recommend", first, "stock.csv").out.startswith("item,rank,user,score")
    for flags, message in (
        (("--column", "itme"), "no column 'itme' with one id in a cell. Did you mean 'item'?"),
        (("--output", tmp_path / "users.csv"), "would replace"),
    ):
        assert message in rowwise("recommend", first, "users.csv", *flags, status=2).err


def test_a_job_is_found_by_a_name_or_its_ids_end_but_never_deleted_so(
    rowwise, api, train, monkeypatch
):
    def shown(given):
        return json.loads(rowwise("show", given, "--json").out)["id"]

    endings = iter(["00c0ffee", "11c0ffee"])
    with monkeypatch.context() as patch:
        spec = api.spec({"training": {"epochs": 1}})
        patch.setattr(schema, "secrets", SimpleNamespace(token_hex=lambda _: next(endings)))
        first, second = (api.post(spec)["id"] for _ in "12")
    assert (shown("0c0ffee"), shown("1c0ffee")) == (first, second)
    assert f"{second}, {first}" in rowwise("cancel", "c0ffee", status=2).err
    assert "no model '1c0ffee'" in rowwise("delete", "1c0ffee", status=2).err

    train({"id": first})
    rowwise("model", "1c0ffee", "0c0ffee")
    assert shown("1c0ffee") == first
    rowwise("delete", "1c0ffee")
    assert [job["id"] for job in api.client.jobs()] == [second, first]


def test_a_service_that_is_lost_after_submitting_gives_the_id_and_a_status_of_its_own(
    rowwise, api, tmp_path, monkeypatch
):
    def lost(*_):
        raise ApiError("Cannot reach the service.")

    monkeypatch.setattr(Client, "wait", lost)
    (tmp_path / "spec").write_text(json.dumps(api.spec()))
    said = rowwise("train", "spec", status=3).err
    assert f"rowwise watch {next(api.client.jobs())['id']}" in said


def test_help_and_completion_load_nothing_heavy():
    code = "import sys, rowwise_app.cli.commands; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "pydantic", "pyarrow", "sqlalchemy", "fastapi", "keras"}
    asked = {"_ROWWISE_COMPLETE": "complete_bash", "COMP_WORDS": "rowwise re", "COMP_CWORD": "1"}
    offered = subprocess.check_output(
        [sys.executable.rpartition("/")[0] + "/rowwise"], env=os.environ | asked, text=True
    )
    assert offered.split() == ["restore", "recommend"]


def test_set_null_removes_a_field_of_the_file_or_else_of_a_warm_starts_parent():
    start = {"warm_start": {"model": "shop"}, "training": {"epochs": 2}}
    nulls = ["trees=null", "training.epochs=null", "data.segments=null"]
    expected = start | {"training": {}, "trees": None, "data": {"segments": None}}
    assert spec_file.changed(start, nulls) == expected
    assert "trees" not in spec_file.changed({"trees": {}}, nulls[:1])
