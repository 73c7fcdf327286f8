"""A Keras model from a local file, through the real commands."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.acceptance.processes import ROWWISE, environment
from tests.clicks import HELD_OUT, LABELS, as_csv, click_rows

pytestmark = pytest.mark.long

EXAMPLE = Path(__file__).parents[2] / "examples/keras-model/attentive.py"
AND_SAY_IF_KERAS_LOADED = """
import atexit, sys
from rowwise_app.cli import main
atexit.register(lambda: print("keras" in sys.modules))
main()
"""


def test_a_local_builder_trains_and_predicts_and_the_api_never_loads_keras(tmp_path):
    def run(*command, **settings):
        options = {"cwd": tmp_path, "capture_output": True, "text": True, "check": False}
        return subprocess.run(command, env=environment(tmp_path, **settings), **options)

    (tmp_path / "clicks.csv").write_bytes(as_csv(click_rows()))
    (tmp_path / "new.csv").write_bytes(as_csv(HELD_OUT[:5]))
    (tmp_path / "mine.py").write_text(EXAMPLE.read_text())
    spec = {
        "data": {"train": "clicks.csv", "labels": LABELS},
        "embedding": {"columns": ["user", "item"]},
        "training": {"epochs": 1},
    }
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    training = "train", "spec.json", "--builder", "mine.py"
    refused = run(ROWWISE, *training, url="http://127.0.0.1:1")
    assert refused.returncode == 2 and "no code is ever uploaded" in refused.stderr
    trained = run(sys.executable, "-c", AND_SAY_IF_KERAS_LOADED, *training)
    assert "click/auc" in trained.stdout and trained.stdout.endswith("False\n"), trained.stderr
    (tmp_path / "mine.py").write_text("An edit that no earlier job may see.")
    scored = run(ROWWISE, "predict", "@last", "new.csv")
    rows = list(csv.DictReader(scored.stdout.splitlines()))
    assert len(rows) == 5 and all(0 < float(row["prediction/click"]) < 1 for row in rows)
