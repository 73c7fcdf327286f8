"""The spec's editor builds any layout, loses no edit, and says what is wrong where."""

import re

import pytest
from playwright.sync_api import expect

from tests.acceptance.dashboard.browser import (
    assert_accessible,
    button,
    field,
    link,
    table,
)
from tests.ratings import ratings_csv

pytestmark = pytest.mark.long


def suggested(page, dataset):
    page.goto(f"/#/new?dataset={dataset}")
    page.get_by_label("Column to predict").select_option("rating")
    button(page, "Suggest a spec").click()
    expect(heading := page.get_by_role("heading", name="3. The spec")).to_be_focused()
    expect(heading).to_be_in_viewport()


def started(api, page):
    expect(page.get_by_text("The spec is valid.")).to_be_visible()
    button(page, "Start training").click()
    expect(page).to_have_url(re.compile("/jobs/job_"))
    return next(api.client.jobs())["spec"]


def test_edits_stay_and_an_old_goal_never_trains(api, page, network, tmp_path):
    suggested(page, dataset := api.upload(ratings_csv()))
    (name := field(page, "name")).fill("mine")
    page.reload()
    expect(name).to_have_value("mine")
    link(page, "Workers").click()
    page.go_back()
    expect(name).to_have_value("mine")

    button(page, "Edit as JSON").click()
    text = (box := page.get_by_label("The spec as JSON")).input_value().replace("mine", "ours")
    box.fill(broken := text[:-1] + ",}")
    button(page, "Edit as a form").click()
    expect(box).to_be_focused()
    button(page, "Suggest a spec").click()
    expect(page.get_by_text("First mend the JSON")).to_be_visible()
    page.reload()
    expect(box).to_have_value(broken)
    box.fill(text)
    button(page, "Edit as a form").click()
    expect(name).to_have_value("ours")

    (tmp_path / "later.csv").write_bytes(ratings_csv())
    with network.spoiling("POST /v1/datasets$", "hang"):
        page.get_by_label("Upload a file").set_input_files(tmp_path / "later.csv")
        name.fill("all ours")
        expect(page.get_by_text("is still working")).to_be_visible()
    expect(page.get_by_text("later.csv is uploaded.")).to_be_visible()
    assert dataset in page.url

    field(page, "data.label").fill("liked")
    expect(page.get_by_text("The labels run from")).to_have_count(0)
    field(page, "data.label").fill("rating")
    page.get_by_label("Goal", exact=True).select_option("retrieval")
    expect(button(page, "Start training")).to_be_disabled()
    page.get_by_label("User column").select_option("user")
    page.get_by_label("Item column").select_option("item")
    button(page, "Suggest a spec").click()
    expect(field(page, "data.task")).to_have_value("retrieval")
    spec = started(api, page)
    assert (spec["name"], spec["data"]["task"]) == ("all ours", "retrieval")


def test_the_form_builds_a_layout_with_tables_and_tpu_settings(api, page):
    short = {"columns": ["user", "item"], "tables": None, "features": None}
    job = api.submit({"model": {"type": "mlp"}, "embedding": short})
    page.goto(f"/#/new?clone={job['id']}")
    field(page, "data.numeric").fill("age, ")
    page.get_by_label("Add to model").select_option("hidden_units")
    expect(field(page, "model.hidden_units")).to_be_focused()
    page.keyboard.type("1,024, 8")
    expect(page.get_by_text("Write 1024, and not 1,024.")).to_be_visible()
    field(page, "model.hidden_units").fill("16, 8")
    page.locator("summary", has_text="optimizer").click()
    page.get_by_label("New optimizer").fill("users")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This optimizer owns no variable.")).to_be_visible()
    field(page, "optimizer.users.type").select_option("sparse_adam")
    page.get_by_label("Optimizer of tables/user/embeddings").select_option("users")
    page.get_by_label("Optimizer of dense/output/bias").select_option("tables")
    page.get_by_label("Optimizer of dense/output/bias").select_option("dense")
    page.get_by_label("Add to users").select_option("schedule")
    page.get_by_label("Add to schedule").select_option("warmup_steps")
    field(page, "optimizer.users.schedule.warmup_steps").fill("5")
    button(page, "Rename optimizer.tables").click()
    page.get_by_label("New name").fill("users")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("is taken")
    page.get_by_label("New name").fill("items")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Optimizer of tables/item/embeddings")).to_have_value("items")
    button(page, "Remove optimizer.dense").click()
    expect(page.get_by_text("No optimizer owns dense/")).to_be_visible()
    expect(page.get_by_label("Optimizer of dense/output/bias")).to_have_attribute(
        "aria-invalid", "true"
    )
    assert_accessible(page)
    button(page, "Undo").click()
    field(page, "optimizer.dense.variables").fill("dense/*, gone/*")
    button(page, "Rewrite the faulty globs to match this table").click()

    page.locator("summary", has_text="embedding").click()
    page.get_by_label("Give a column's table its own settings").select_option("user")
    field(page, "embedding.tables.user.embedding_dim").fill("25")
    button(page, "Rename embedding.tables.user").click()
    page.get_by_label("New name").fill("people")
    page.keyboard.press("Enter")
    row = table(page, "Tables").get_by_role("row").filter(has_text="people")
    rows = int(re.search(r"(\d+) × 25", row.inner_text())[1])
    expect(row).to_contain_text(f"users{float(f'{2 * 4 * rows * 25 / 1000:.3}'):g} kB")
    page.get_by_label("Add to embedding").select_option("tpu")
    page.get_by_label("Add to tpu").select_option("num_hosts")
    field(page, "embedding.tpu.num_hosts").fill("1")
    field(page, "accelerator").select_option("tpu")
    button(page, "Remove training").click()
    spec = started(api, page)
    assert spec["model"]["hidden_units"] == [16, 8] and spec["data"]["numeric"] == ["age"]
    assert {name: x["variables"] for name, x in spec["optimizer"].items()} == {
        "items": ["tables/item/*"],
        "users": ["tables/people/*"],
        "dense": ["dense/*"],
    }
    assert spec["optimizer"]["users"]["schedule"]["warmup_steps"] == 5
    assert spec["embedding"]["features"] == {"user": {"table": "people"}}
    assert spec["training"]["epochs"] != job["spec"]["training"]["epochs"]
    assert spec["embedding"]["tpu"] == {"num_hosts": 1}


def test_messages_name_the_control_and_a_data_set_remembers_its_format(api, page):
    rows = "".join(f"u{n % 7};i{n % 5};1,{n + 100};{n % 4}\n" for n in range(100))
    dataset = api.upload(f"user;item;age;rating\n{rows}".encode())
    api.cancel(job := api.submit({"name": "commas", "data": {"train": dataset, "numeric": []}}))
    page.goto(f"/#/new?clone={job['id']}")
    field(page, "data.numeric").fill("age")
    button(page, "Go to data.format.decimal").click()
    expect(field(page, "data.format.decimal")).to_be_focused()
    field(page, "data.format.decimal").select_option(",")
    expect(button(page, "Go to data.format.decimal")).to_have_count(0)

    suggested(page, dataset)
    expect(advice := page.get_by_text("Set “Decimal mark” (in the file's format)")).to_be_visible()
    (skip := page.get_by_label("Lines to skip")).fill("two")
    button(page, "Read again").click()
    expect(skip).to_have_attribute("aria-invalid", "true")
    skip.fill("")
    expect(page.locator("small.bad")).to_have_count(0)
    page.get_by_label("Decimal mark").select_option(",")
    button(page, "Read again").click()
    expect(button(page, "Start training")).to_be_disabled()
    button(page, "Suggest a spec").click()
    expect(advice).to_have_count(0)
    expect(field(page, "data.numeric")).to_have_value("age")
    page.goto(f"/#/datasets/{dataset}")
    expect(table(page, "Jobs that use it")).to_contain_text("commas")
    expect(page.get_by_label("Decimal mark")).to_have_value(",")
    assert api.client.suggest(dataset, label="rating")["spec"]["data"]["format"]["decimal"] == ","


def test_any_list_reads_back_as_it_is_written(page):
    lists = [["a", "b c"], ["x, y", 'say "hi"', ""], ["[ab]*", " padded "], ["{", "007"], ["]"]]
    page.goto("/")
    script = """async ([lists, typed]) => {
        const { splitList, joinList } = await import("/static/js/lists.js");
        return [lists.map((list) => splitList(joinList(list))), typed.map(splitList)];
    }"""
    typed = ["a,b", " a , b, ", "[a, b]", "a\nb", '"a", "b"']
    assert page.evaluate(script, [lists, typed]) == [lists, [["a", "b"]] * len(typed)]


def test_an_edit_outlasts_a_suggestion_that_agrees_with_it(api, page):
    suggested(page, api.upload(ratings_csv()))
    field(page, "data.task").select_option("binary")
    for label in ("liked", "rating"):
        page.get_by_label("Column to predict").select_option(label)
        button(page, "Suggest a spec").click()
        expect(field(page, "data.label")).to_have_value(label)
        field(page, "name").fill(label)
    expect(field(page, "data.task")).to_have_value("binary")


def test_an_axis_has_the_digits_that_tell_its_ticks_apart(page):
    page.goto("/")
    script = """async (axes) => axes.map((await import("/static/js/format.js")).ticks)"""
    texts = page.evaluate(script, [[1.06432, 1.06434], [0.5, 1]])
    assert texts == [["1.06432", "1.06434"], ["0.5", "1"]]
