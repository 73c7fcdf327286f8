"""Model files of earlier releases, on each backend and with no service installed."""

import json
import zipfile
from pathlib import Path

import pytest

import rowwise

STORED = sorted((Path(__file__).parents[2] / "stored").glob("*/model.rowwise"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.parent.name)
def test_a_stored_model_predicts_as_its_service_did(path):
    served, model = (
        json.loads(path.with_name("predictions.json").read_text()),
        rowwise.load_model(path),
    )
    expected = [pytest.approx(each, abs=1e-6) for each in served["predictions"]]
    assert model.predict(served["rows"]) == expected
    for row, listed in zip(served["rows"], served.get("recommendations", ()), strict=False):
        assert [x["id"] for x in model.recommend([row], 3)[0]] == [x["id"] for x in listed]
    assert model.predict([]) == []
    lacking = (
        "'user': Add 'user'"
        if model.encoder.history
        else f"{min(model.encoder.numeric)!r}: Add this column"
    )
    with pytest.raises(ValueError, match=f"Row 0, {lacking}"):
        model.predict([{}])


def test_a_damaged_or_newer_model_file_is_refused(tmp_path):
    (tmp_path / "cut").write_bytes(STORED[0].read_bytes()[:-100])
    with pytest.raises(ValueError, match="not a Rowwise model file, or is damaged"):
        rowwise.load_model(tmp_path / "cut")
    with zipfile.ZipFile(tmp_path / "newer", "w") as archive:
        archive.writestr("model.json", '{"format_version": 99}')
    with pytest.raises(ValueError, match="format 99"):
        rowwise.load_model(tmp_path / "newer")
