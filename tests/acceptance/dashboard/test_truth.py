"""What the pages show is so, or else they say that it may not be."""

import re

import pytest
from playwright.sync_api import expect

from rowwise_tasks.store.schema import Job, Worker
from rowwise_tasks.sweeps import running
from rowwise_tasks.worker.heartbeat import Heartbeat
from tests.acceptance.dashboard.browser import (
    assert_accessible,
    button,
    confirm,
    field,
    id_shown,
    link,
    table,
)
from tests.api import until
from tests.leases import claim

pytestmark = pytest.mark.long

BRIEF = {"training": {"max_steps": 1}}


def sweep_of(api, trials):
    space = {"/training/max_steps": {"choices": [1, 2, 3]}}
    return api.client.submit_sweep(
        {"spec": api.spec(), "space": space, "trials": trials, "parallel": trials}
    )


def test_every_page_says_when_its_polls_fail_or_hang_and_recovers(api, page, network):
    job, sweep = api.submit({"name": "first"}), sweep_of(api, 1)
    banner = page.get_by_role("alert").filter(has_text="may be out of date")
    places = (
        *("jobs", f"jobs/{job['id']}", f"compare?jobs={job['id']}", "new", "sweeps"),
        *(f"sweeps/{sweep['id']}", "datasets", "models", "workers", "team"),
    )
    poll_now = "document.dispatchEvent(new Event('visibilitychange'))"
    for place in places:
        page.goto(f"/#/{place}")
        expect(page.get_by_text("Loading…")).to_have_count(0)
        with network.spoiling("GET /v1/(?!me)", "fail"):
            page.evaluate(poll_now)
            expect(banner).to_be_visible()
        page.evaluate(poll_now)
        expect(banner).to_have_count(0)
    page.goto("/#/jobs")
    expect(table(page, "Jobs")).to_contain_text("first")
    with network.spoiling("GET /v1/jobs", "hang"):
        expect(banner).to_be_visible()
        api.cancel(job)
    expect(table(page, "Jobs")).to_contain_text("cancelled")
    expect(banner).to_have_count(0)


def test_a_search_puts_the_very_name_first_and_ticks_survive_back(api, page):
    for name in ("exp 66", "exp 166", "exp 7"):
        api.submit({"name": name, "tags": ["_baseline"] * (name == "exp 7")})
    page.goto("/")
    page.get_by_label("Search").fill("exp 66")
    expect(rows := page.locator("tbody tr")).to_contain_text(["exp 66", "exp 166"])
    expect(rows).to_have_count(2)
    rows.first.get_by_role("checkbox").check()
    page.get_by_label("Search").fill("_baseline")
    expect(rows).to_have_text([re.compile("exp 7")])
    rows.first.get_by_role("checkbox").check()
    button(page, "Compare 2").click()
    expect(table(page, "Differences")).to_contain_text("exp 66")
    page.go_back()
    expect(button(page, "Compare 2")).to_be_enabled()
    expect(rows.first.get_by_role("checkbox")).to_be_checked()
    page.set_viewport_size({"width": 360, "height": 800})
    expect(page.get_by_text("Scroll sideways")).to_be_visible()
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(page.get_by_text("Scroll sideways")).to_have_count(0)


def test_a_name_goes_back_one_step_and_a_busy_dialog_leaves_me_where_i_went(
    api, train, page, network
):
    jobs = [train(api.submit(BRIEF, {"name": f"model {n}"})) for n in range(4)]
    for job in jobs:
        api.client.point_model("shop", job["id"])
    dialog = page.get_by_role("dialog")
    page.goto("/#/models/shop")
    button(page, "Roll back").click()
    expect(dialog).to_contain_text(re.compile(r"from model 3 .* back to model 2 \(rmse \d"))
    with network.spoiling("POST .*/rollback", "lose"):
        button(dialog, "Roll back").click()
        expect(dialog).to_contain_text("answered 502")
    button(dialog, "Roll back").click()
    expect(dialog).to_contain_text("changed nothing")
    expect(dialog).to_contain_text("now points at model 2")
    assert api.client.model("shop")["job_id"] == jobs[2]["id"]
    button(dialog, "Back").click()
    expect(button(page, "Roll back")).to_be_focused()
    button(page, "Roll back").click()
    api.client.roll_back("shop")  # A colleague is quicker.
    button(dialog, "Roll back").click()
    expect(dialog).to_contain_text("changed nothing")
    assert api.client.model("shop")["job_id"] == jobs[1]["id"]
    page.keyboard.press("Escape")
    api.client.delete_job(jobs[3]["id"])
    expect(table(page, "History")).to_contain_text("a deleted job")
    expect(page.locator(f"a[href*={jobs[3]['id']}]")).to_have_count(0)

    page.goto(f"/#/new?clone={jobs[0]['id']}")
    field(page, "name").fill("my draft")
    link(page, "model 0").click()
    button(page, "Serve by name").click()
    for bad in (" ", "my shop", ".."):
        (name := dialog.get_by_label("Name", exact=True)).fill(bad)
        name.press("Enter")
        expect(name).to_have_accessible_description(re.compile("A name has no spaces"))
    name.fill("shop")
    expect(dialog.get_by_role("alert")).to_have_count(0)
    expect(dialog).to_contain_text("Until now it points at model 1")
    api.client.point_model("shop", jobs[2]["id"])
    name.press("Enter")
    expect(dialog).to_contain_text(re.compile("points at model 2.*changed nothing"))
    with network.spoiling("PUT /v1/models", "hang"):
        name.press("Enter")
        expect(dialog).to_contain_text("Working…")
        page.go_back()
        expect(page.get_by_text("“Serve by name” is still working.")).to_be_visible()
    expect(page.get_by_text("shop now points at model 0.")).to_be_visible()
    expect(field(page, "name")).to_have_value("my draft")
    link(page, "model 0").click()
    expect(page.locator(".facts")).to_contain_text("Served as shop")


def test_a_jobs_pages_follow_its_present_tags_checkpoints_and_row(api, train, page):
    prices = "".join(f"u{n % 7},i{n % 5},{n},{137_000 + n}\n" for n in range(100))
    data = {"train": api.upload(f"user,item,age,rating\n{prices}".encode())}
    training = {"epochs": 10, "checkpoint_every_steps": 1, "keep_checkpoints": 3}
    job = train(api.submit({"name": "prices", "tags": ["old"], "data": data, "training": training}))
    kept = api.list(job, "checkpoints")
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_text(f"Ticks mark checkpoints ({len(kept)})")).to_be_visible()
    assert len(kept) <= 4 < job["iterations"]

    expect(page.get_by_label("age", exact=True)).to_have_value("0")
    button(page, "Predict").click()
    (value,) = api.predict(job, [{"user": "u0", "item": "i0", "age": 0}])
    shown = (answer := page.get_by_text("Predicted rating:")).inner_text().rpartition(" ")[2]
    assert "," in shown and float(shown.replace(",", "")) == pytest.approx(value, abs=0.006)
    page.get_by_label("age", exact=True).fill("50")
    expect(answer).to_have_count(0)

    (chart := page.get_by_role("img", name=re.compile("^rmse: from"))).press("Home")
    first = next(x for x in api.list(job, "metrics") if x["name"] == "rmse")
    expect(page.get_by_text(f"Step {first['iterations']}: rmse")).to_be_visible()
    chart.press("+")
    expect(button(page, "Show all steps")).to_be_visible()
    page.keyboard.press("0")
    expect(button(page, "Show all steps")).to_have_count(0)

    button(page, "Set tags").click()
    page.get_by_label("Tags", exact=True).fill("new, best")
    page.keyboard.press("Enter")
    expect(link(page, "best")).to_be_visible()
    link(page, "Clone").click()
    expect(field(page, "tags")).to_have_value("best, new")

    page.goto(f"/#/jobs/{job['id']}/restore?checkpoint=ckpt_gone")
    expect(page.get_by_label("Checkpoint", exact=True)).to_have_accessible_description(
        re.compile("has gone")
    )
    expect(button(page, "Restore")).to_be_disabled()
    page.get_by_label("Checkpoint", exact=True).select_option("")
    expect(field(page, "optimizer.tables.learning_rate")).to_be_visible()
    fixed = (
        "training.batch_size",
        "optimizer.tables.type",
        "optimizer.tables.variables",
        "model.type",
    )
    assert [field(page, place).count() for place in fixed] == [0] * len(fixed)
    assert not {"monitor", "top_k"} & set(page.get_by_label("Add to training").inner_text().split())
    expect(button(page, "Remove optimizer.tables")).to_have_count(0)
    button(page, "Restore").click()
    expect(page.get_by_role("dialog")).to_contain_text("takes no step")
    assert len(list(api.client.jobs())) == 1
    button(page.get_by_role("dialog"), "Restore").click()
    expect(page.get_by_text("Restore of prices")).to_be_visible()
    restored = next(api.client.jobs())
    assert restored["tags"] == ["best", "new"]
    confirm(page, "Cancel job")
    expect(button(page, "Cancel job")).to_have_count(0)
    assert page.evaluate("document.querySelector('main').contains(document.activeElement)")
    page.goto(f"/#/compare?jobs={job['id']},{restored['id']}")
    expect(page.get_by_text("The specs are the same.")).to_be_visible()
    api.client.delete_job(job["id"])
    page.goto(f"/#/jobs/{restored['id']}")
    expect(page.get_by_text("Restore of a deleted job")).to_be_visible()


def test_a_sweep_from_a_jobs_page_waits_stops_and_has_one_winner(api, service, train, page):
    api.cancel(job := api.submit({"training": {"epochs": 1}}))
    page.goto(f"/#/jobs/{job['id']}")
    link(page, "Sweep").click()
    page.get_by_label("Vary").select_option(label="optimizer.tables.learning_rate")
    expect(page.get_by_label("Try")).to_be_focused()
    page.get_by_label("High").fill("x")
    button(page, "Start the sweep").click()
    expect(page.get_by_label("High")).to_have_accessible_description(re.compile("high must be"))
    page.get_by_label("High").fill("1")
    page.get_by_label("Low").fill("9")
    page.get_by_label("Trials", exact=True).fill("3")
    page.get_by_label("Trials at a time").fill("3")
    button(page, "Start the sweep").click()
    expect(page.get_by_label("Low")).to_have_accessible_description(re.compile("below high"))
    assert_accessible(page)
    page.get_by_label("Low").fill(".05")
    button(page, "Start the sweep").click()
    expect(page.locator(".facts")).to_contain_text("queued Waiting for: A cpu worker")
    sweep_id = id_shown(page)
    jobs = until(lambda: len(found := list(api.client.jobs(sweep_id=sweep_id))) == 3 and found)
    last, cancelled, winner = jobs
    train(winner)
    api.cancel(cancelled)
    with service.database.write() as session:
        session.get(Job, cancelled["id"]).best_metrics = {"rmse": 0.001}
    claim(service, last)
    running.advance_all(service)
    confirm(page, "Cancel sweep")
    expect(page.locator(".facts .status")).to_have_text("stopping")
    rows = table(page, "Trials").locator("tbody tr")
    patterns = "#0succeeded.*winner", "#1cancelled *rmse 0.0010(?!.*winner)", "#2stopping"
    expect(rows).to_have_text(list(map(re.compile, patterns)))


def test_a_dead_worker_has_no_job_and_no_rate(api, service, page):
    claim(service, job := api.submit({"name": "busy"}))
    (heartbeat := Heartbeat(service, "cpu")).job_id = job["id"]
    heartbeat.beat(), heartbeat.beat()
    page.goto("/#/workers")
    expect(workers := table(page, "Workers")).to_contain_text(re.compile("busy.*steps/s"))
    with service.database.write() as session:
        session.get(Worker, heartbeat.id).expires_at = 0
    expect(workers).to_contain_text("dead")
    expect(workers).not_to_contain_text(re.compile("busy|steps/s"))
