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
    assert (
        data["transforms"]["at"] == {"type": "calendar", "trend": True}
        and "time_column" not in data
    )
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


def test_a_label_gets_trees_unless_a_factorization_may_have_to_rank_items(api):
    rng = np.random.default_rng(0)
    codes = {"user": 400, "item": 400, "shop": 300, "page": 300, "ad": 300}
    rows = [
        {name: f"{name}{rng.integers(size)}" for name, size in codes.items()} | {"click": n % 2}
        for n in range(1000)
    ]

    def choice(rows, **goal):
        spec = api.client.suggest(api.upload(as_csv(rows)), label="click", **goal)["spec"]
        return spec["model"]["type"], "trees" in api.client.validate(spec)["spec"]

    assert choice(click_rows()) == choice(click_rows(), user="user", item="item") == ("dcn", True)
    assert choice(rows) == ("factorization", True)
    assert choice(rows, user="user", item="item") == ("factorization", False)
    pairs = [{name: row[name] for name in ("user", "item", "click")} for row in rows]
    assert choice(pairs) == ("factorization", False)


def test_numbers_that_only_seem_to_be_ids_stay_numbers_too_for_the_trees(api):
    rng = np.random.default_rng(0)
    rows = [row | dict.fromkeys(["lead", "shop_id"], rng.integers(60)) for row in click_rows()]
    spec = api.client.suggest(api.upload(as_csv(rows)), label="click")["spec"]
    assert {"lead", "shop_id"} <= spec["embedding"]["features"].keys()
    assert {"lead", "shop_id"} & set(spec["data"]["numeric"]) == {"lead"}
