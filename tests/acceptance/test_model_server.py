"""`rowwise serve --model`, and the commands that make lists and vectors, as real processes."""

import csv
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from rowwise_app.client import ApiError, Client
from tests.shop import RATED, SIDE_FEATURES, TWO_TOWER, purchases, shop_spec

pytestmark = pytest.mark.long
ROWWISE = str(Path(sys.executable).with_name("rowwise"))
ROWS = [{"user": "001", "age": 21}]


@pytest.fixture
def jobs(api, train):
    patches = {"shop": (SIDE_FEATURES, TWO_TOWER), "ranker": (RATED, {"model": {"type": "mlp"}})}
    trained = {
        name: train(api.post(shop_spec(api, purchases(), *x))) for name, x in patches.items()
    }
    for name, job in trained.items():
        api.client.point_model(name, job["id"])
    return trained


def test_model_files_are_served_as_their_jobs_are_with_no_database(api, jobs, tmp_path):
    api.client.download("shop", tmp_path / "shop.rowwise", histories=True)
    api.client.download("ranker", tmp_path / "other")
    flags = ["--port", "0", "--model", "shop.rowwise", "--model", "ranker=other"]
    env = os.environ | {"ROWWISE_HOME": str(tmp_path / "unused"), "ROWWISE_API_TOKEN": "sesame"}
    env["ROWWISE_MODEL_MEMORY"] = "1MB"  # So that each model is loaded again.
    options = {"cwd": tmp_path, "env": env, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([ROWWISE, "serve", *flags], **options) as server:
        try:
            url = next(m[1] for x in server.stderr if (m := re.search(r"serves .* at (\S+)\.", x)))
            (tmp_path / "other").write_text("userId")
            own, theirs = Client(url, "sesame"), api.client
            expected = theirs.recommend("shop", ROWS, rerank="ranker")
            expected["recommendations"] = [
                [x | {"score": pytest.approx(x["score"])} for x in expected["recommendations"][0]]
            ]
            assert own.recommend("shop", ROWS, rerank="ranker") == expected
            row = [ROWS[0] | {"item": "03é"}]
            answer = own.predict(jobs["shop"]["id"], row)
            assert answer["predictions"] == pytest.approx(
                theirs.predict("shop", row)["predictions"]
            )
            assert answer["job_id"] == own.similar("shop", ["03é"])["job_id"] == jobs["shop"]["id"]
            for call, words in (
                (lambda: own.recommend("ranker", ROWS), "download it with --histories"),
                (lambda: own.predict("shops", row), "Did you mean 'shop'"),
                (lambda: Client(url, "wrong").predict("shop", row), "token"),
            ):
                with pytest.raises(ApiError, match=words):
                    call()
        finally:
            server.terminate()
    assert server.returncode == 0 and not (tmp_path / "unused").exists()
    refused = subprocess.run([ROWWISE, "serve", *flags], **options)
    assert refused.returncode and "not a Rowwise model file" in refused.stderr


def test_commands_list_rerank_and_write_vectors(api, jobs, site, tmp_path):
    def rowwise(*arguments):
        env = os.environ | {"ROWWISE_URL": site}
        ran = subprocess.run(
            [ROWWISE, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stderr
        return list(csv.DictReader(io.StringIO(ran.stdout.lstrip("\ufeff"))))

    (exact,) = api.recommend(jobs["shop"], ROWS, k=99, exclude_seen=False)
    order = [x["id"] for x in exact]
    (tmp_path / "users.csv").write_text(f"user,age,own\n001,21,{'|'.join(order[:4])}\n")
    (tmp_path / "gone.csv").write_text(f"item\n{order[0]}\n")
    flags = "--include-seen", "--candidates-column", "own", "--exclude", "gone.csv"
    listed = rowwise("recommend", "shop", "users.csv", *flags, "--rerank", "ranker")
    (expected,) = api.recommend(jobs["ranker"], ROWS, candidates=order[1:4], exclude_seen=False)
    assert [x["item"] for x in listed] == [x["id"] for x in expected]
    (similar,) = api.client.similar("shop", order[:1], 2)["similar"]
    assert [x["similar"] for x in rowwise("similar", "shop", order[0], "-k", "2")] == [
        x["id"] for x in similar
    ]

    rowwise("vectors", "shop", "-o", "items.parquet")
    rowwise("vectors", "shop", "users.csv", "-o", "users.parquet")
    items, users = (
        pyarrow.parquet.read_table(tmp_path / f"{x}.parquet").to_pydict()
        for x in ("items", "users")
    )
    products = np.array(items["vector"]) @ users["vector"][0]
    assert [items["id"][x] for x in np.argsort(-products)] == order and users["user"] == ["001"]
