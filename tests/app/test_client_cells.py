"""The client predicts on whatever it can upload, and each id is then the one that it trained."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

IDS = {
    "uuid": [UUID(int=2**128 - 1), UUID(int=7)],
    "whole": [Decimal("0E-10"), Decimal("12.0000000000")],
    "cents": [Decimal("1.50"), Decimal("0.25")],
    "mills": [Decimal("1.250"), Decimal("2.125")],
    "zoned": list(pd.to_datetime(["2024-01-02 05:00", "2024-07-02 00:00"]).tz_localize("CET")),
    "universal": [datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 1, 2, 0, 0, 0, 5000, UTC)],
    "bytes": [b"\xff\x00", b"plain"],
    "day": [date(2024, 1, 2), date(2024, 1, 3)],
    "moment": [datetime(2024, 1, 2), datetime(2024, 1, 2, 9, 5, 1, 500)],
    "clock": [time(9, 5), time(9, 5, 1, 7)],
    "wait": [timedelta(seconds=5), timedelta(days=1)],
    "single": np.float32([0.1, 2]),
}
OTHERS = {"price": [Decimal("1.479"), None], "extra": [{"a": Decimal(1)}, None], "y": [1.0, 2.0]}


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_each_kind_of_cell_is_known_again(api, train, tmp_path, kind):
    columns = {name: [*values] * 10 for name, values in (IDS | OTHERS).items()}
    columns["keys"] = [IDS["bytes"], []] * 10
    rows = pa.table(columns) if kind == "arrow" else pd.DataFrame(columns).set_index("cents")
    data = {"train": api.client.upload(rows)["id"], "label": "y", "numeric": ["price"]}
    spec = {"data": data | {"task": "regression"}, "embedding": {"columns": list(IDS)}}
    spec["embedding"] |= {
        "tables": {"t": {}},
        "features": {"keys": {"table": "t", "separator": "|"}},
    }
    job = train(api.post(spec | {"training": {"epochs": 1}}))
    answer = api.client.predict(job["id"], rows)
    assert answer["unknown_ids"] == {} and len(set(answer["predictions"])) == 2
    offline = api.download(job, tmp_path / "model").predict(rows)
    assert offline == pytest.approx(answer["predictions"])
    listed = api.client.recommend(job["id"], rows[:1], 2, "uuid", False, IDS["uuid"])
    assert {x["id"] for x in listed["recommendations"][0]} == set(map(str, IDS["uuid"]))
