"""How `rowwise init` uses codes and times, and what it monitors."""

import numpy as np

from tests.clicks import as_csv, click_rows


def test_integer_codes_are_ids_as_well_and_a_time_gives_inputs_and_a_split(api):
    rng = np.random.default_rng(0)
    rows = [row | {"weather": rng.integers(5), "age": rng.integers(18, 80)} for row in click_rows()]
    dataset = api.upload(as_csv(rows))
    suggestion = api.client.suggest(dataset, label="click")
    spec, data = suggestion["spec"], suggestion["spec"]["data"]
    assert {"weather", "age", "at"} <= set(data["numeric"]) and not suggestion["left_out"]
    assert "weather" in spec["embedding"]["features"] and "age" not in spec["embedding"]["features"]
    assert data["transforms"]["at"] == {"type": "calendar"} and "time_column" not in data
    assert "time_column: 'at'" in suggestion["comments"]["/data/validation_fraction"]
    assert spec["training"]["monitor"] == "log_loss"
    by_time = api.client.suggest(dataset, label="click", time="at")["spec"]
    assert api.client.validate(by_time)["spec"]["data"]["time_column"] == "at"


def test_a_file_of_fractions_alone_still_gets_a_valid_spec(api):
    rows = [
        {"x": x, "y": y, "label": int(x > y)} for x, y in np.random.default_rng(0).random((99, 2))
    ]
    spec = api.client.suggest(api.upload(as_csv(rows)), label="label")["spec"]
    assert api.client.validate(spec)["spec"]["data"]["numeric"] == ["x", "y"]


def test_dates_whose_day_could_be_the_month_are_left_out(api):
    rows = [row | {"at": f"0{1 + n % 9}/0{1 + n % 7}/2024"} for n, row in enumerate(click_rows(99))]
    suggestion = api.client.suggest(api.upload(as_csv(rows)), label="click")
    assert "it is a time" in suggestion["left_out"]["at"] and api.client.validate(
        suggestion["spec"]
    )
