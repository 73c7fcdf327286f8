import re
from zipfile import is_zipfile

import pytest
from playwright.sync_api import expect
from sqlalchemy import text

from rowwise import load_model
from rowwise_app.client import Client
from tests.acceptance.cluster import cluster_on
from tests.acceptance.dashboard.browser import (
    assert_accessible,
    button,
    confirm,
    id_shown,
    page_at,
    table,
)
from tests.acceptance.processes import environment, serving
from tests.api import until
from tests.ratings import ratings_csv

pytestmark = pytest.mark.long

MARKUP = "<img src=x onerror=alert(1)>"


def whole_files_in(folder):
    """A browser first saves a download under another name, beside an empty file."""
    return [x for x in folder.iterdir() if x.suffix in ("", ".rowwise") and is_zipfile(x)]


def test_a_newcomer_goes_from_a_file_to_a_served_model(browser, downloads, tmp_path):
    rows = ratings_csv().replace(b"age", MARKUP.encode()).replace(b"liked", b"")
    (tmp_path / "ratings.csv").write_bytes(b"My ratings\n" + rows)
    env = environment(tmp_path, api_token="sésame")
    with (
        serving(tmp_path, env, workers=1) as (_, api),
        page_at(browser, str(api.http.base_url)) as page,
    ):
        assert "default-src 'none'" in page.goto("/").headers["content-security-policy"]
        for token, answer in (("barley", "not this service's token"), ("sésame", "No jobs yet")):
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.get_by_text(answer)).to_be_visible()
            assert_accessible(page)

        page.get_by_role("link", name="New job").click()
        page.get_by_label("Upload a file").set_input_files(tmp_path / "ratings.csv")
        expect(table(page, "Columns")).to_contain_text(MARKUP)
        expect(table(page, "Columns")).to_contain_text("column 5 has no name")
        expect(page.get_by_text("the header is on line 2")).to_be_visible()
        page.get_by_label("Column to predict").select_option("rating")
        button(page, "Suggest a spec").click()
        page.get_by_label("name", exact=True).fill(MARKUP)
        (epochs := page.get_by_label("epochs")).fill("many")
        expect(epochs).to_have_accessible_description(re.compile("must be a valid integer"))
        assert_accessible(page)
        epochs.fill("1000000")
        expect(page.get_by_text("The spec is valid.")).to_be_visible()
        button(page, "Start training").click()

        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
        chart = page.get_by_role("img", name=re.compile("^rmse: from"))
        expect(chart).not_to_have_attribute("aria-label", chart.get_attribute("aria-label"))
        expect(page.get_by_text("steps/s")).to_be_visible()
        expect(table(page, "Optimizers")).to_contain_text("tables/user/embeddings")
        confirm(page, "Cancel job")
        expect(page.locator(".status").first).to_have_text("cancelled")
        first = id_shown(page)
        button(page, "Predict").click()
        expect(page.get_by_text(re.compile(r"Predicted rating: \d"))).to_be_visible()
        button(page, "Find similar").click()
        nearest = table(page, "Similar items").get_by_role("cell").first.inner_text()
        page.get_by_label("Items to leave out").fill(nearest)
        button(page, "Recommend").click()
        expect(listed := table(page, "Recommendations")).to_be_visible()
        expect(listed.get_by_role("cell", name=nearest, exact=True)).to_have_count(0)
        best = listed.get_by_role("cell").first.inner_text()
        page.get_by_label("Items to leave out").fill(f"{nearest}, {best}")
        button(page, "Recommend").click()
        expect(listed.get_by_role("cell").first).not_to_have_text(best)
        page.get_by_label("Rerank with the model").fill(first)
        with page.expect_response(lambda response: response.url.endswith("/recommend")) as answered:
            button(page, "Recommend").click()
        assert answered.value.json()["rerank_job_id"] == first
        page.get_by_label(MARKUP).fill("old")
        button(page, "Recommend").click()
        expect(page.get_by_label(MARKUP)).to_have_accessible_description(
            re.compile("Send a number")
        )
        assert_accessible(page)
        confirm(page, "Download")
        (saved,) = until(lambda: whole_files_in(downloads))
        assert "user" in repr(load_model(saved))
        saved.unlink()

        oldest = table(page, "Checkpoints").get_by_role("link").last
        step = int(oldest.get_attribute("aria-label").split()[-1])
        oldest.click()
        page.get_by_label("epochs").fill("0")
        expect(page.get_by_label("epochs")).to_have_attribute("aria-invalid", "true")
        page.get_by_label("epochs").fill("")
        page.get_by_label("Add to training").select_option("max_steps")
        page.get_by_label("max_steps").fill(str(step + 5))
        assert_accessible(page)
        button(page, "Restore").click()
        expect(page.locator(".status").first).to_have_text("succeeded")
        expect(page.get_by_text(f"Restore of {MARKUP}")).to_be_visible()
        expect(page.get_by_text("restarts (1)")).to_be_visible()
        button(page, "Serve by name").click()
        page.get_by_label("Name", exact=True).fill("shop")
        page.keyboard.press("Enter")
        expect(table(page, "History")).to_contain_text("1 serving")
        assert_accessible(page)

        page.get_by_role("link", name="Jobs", exact=True).click()
        expect(boxes := page.get_by_role("checkbox")).to_have_count(2)
        for box in boxes.all():
            box.press("Space")
            expect(box).to_be_checked()
        button(page, "Compare 2").click()
        page.reload()  # As a shared link opens.
        expect(table(page, "Differences")).to_contain_text("training.max_steps")
        expect(page.locator("canvas")).to_have_count(2)
        assert_accessible(page)

        page.goto(f"/#/jobs/{first}")
        expect(table(page, "Later jobs")).to_contain_text("Restore")
        page.get_by_role("link", name="Clone").click()
        expect(page.get_by_label("epochs")).to_have_value("1000000")
        page.go_back()
        confirm(page, "Delete")
        expect(page.get_by_role("checkbox")).to_have_count(1)
        expect(page.locator("main img")).to_have_count(0)

        with Client(str(api.http.base_url), "sésame") as client:
            (restored,) = client.jobs()
            evaluation = client.evaluate("shop", restored["spec"]["data"]["train"])
        page.goto(f"/#/jobs/{evaluation['id']}")
        expect(table(page, "Tables")).to_contain_text("test 0")
        expect(table(page, "Optimizers")).to_have_count(0)
        assert_accessible(page)
        button(page, "Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_lists_a_long_curve_and_an_outage(browser, tmp_path):
    with (
        cluster_on("sqlite", tmp_path, workers=0) as cluster,
        page_at(browser, str(cluster.api.http.base_url)) as page,
    ):
        api = cluster.api
        jobs = [api.submit({"name": f"job {n}", "tags": ["odd"] * (n % 2)}) for n in range(27)]
        page.goto("/")
        expect(rows := page.locator("tbody tr")).to_have_count(25)
        expect(rows.first).to_contain_text("Waiting for: A cpu worker")
        fetched = []
        page.on("request", lambda request: fetched.append(request.url.partition("/v1/")[2]))
        api.cancel(jobs[-1])
        expect(rows.first).to_contain_text("cancelled")
        assert [path for path in fetched if "revisions" not in path] == [f"jobs/{jobs[-1]['id']}"]
        assert_accessible(page)
        page.get_by_role("link", name="Next page").click()
        expect(rows).to_have_count(2)
        page.keyboard.press("/")
        page.keyboard.type("job 25", delay=5)
        expect(page.get_by_label("Search")).to_have_value("job 25")
        page.get_by_role("link", name="odd").first.click()
        expect(rows).to_have_count(13)

        with cluster.service.database.write() as session:
            points = """
                WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1e6)
                INSERT INTO metrics (job_id, iterations, name, value)
                SELECT :job, i, 'loss', CASE i WHEN 654321 THEN 99 ELSE 1 + i % 2 END FROM n"""
            session.execute(text(points), {"job": jobs[0]["id"]})
        with page.expect_response(re.compile("/curves")) as answer:
            page.goto(f"/#/jobs/{jobs[0]['id']}")
        assert len(answer.value.body()) < 50_000
        expect(page.get_by_role("img", name="loss: from 1 to 99,")).to_be_visible()
        plot = page.locator(".u-over")
        plot.drag_to(
            plot, source_position={"x": 20, "y": 50}, target_position={"x": 90, "y": 50}, steps=5
        )
        expect(page.get_by_role("img", name="loss: from 1 to 2,")).to_be_visible()
        expect(page).to_have_url(re.compile("first="))

        request = {"spec": api.spec(), "space": {"/training/epochs": {"choices": [7]}}, "trials": 2}
        sweep = api.call("POST", "/v1/sweeps", 202, json=request)
        page.goto(f"/#/sweeps/{sweep['id']}")
        expect(table(page, "Trials")).to_contain_text("training.epochs")
        confirm(page, "Cancel sweep")
        expect(table(page, "Trials")).to_contain_text("cancelled")
        assert_accessible(page)
        for place, shown in (
            ("sweeps", "1 of 2"),
            ("datasets", "ratings.csv"),
            (f"datasets/{jobs[0]['spec']['data']['train']}", "First rows"),
            ("models", "No names yet"),
            ("jobs/job_gone", "There is no job"),
            ("workers", "none, so these jobs wait"),
        ):
            page.goto(f"/#/{place}")
            expect(page.get_by_text(shown)).to_be_visible()
            assert_accessible(page)

        labels = ("no", "yes, once", "yes, often")
        orders = "".join(f"u{n % 9};i{n % 7};{labels[n % 3]}\n" for n in range(300))
        dataset = api.upload(f"user;item;bought\n{orders}".encode())
        page.goto(f"/#/new?dataset={dataset}")
        page.get_by_label("Column to predict").select_option("bought")
        page.get_by_label("Positive labels").fill("yes, once\nyes, often\n")
        page.get_by_text("Not read correctly?").click()
        page.get_by_label("Delimiter").fill(";")
        with page.expect_response(re.compile("/columns")):
            button(page, "Read again").click()
        with page.expect_response(re.compile("/suggest")) as answer:
            button(page, "Suggest a spec").click()
        assert answer.value.json()["spec"]["data"]["positive_label"] == ["yes, often", "yes, once"]
        page.goto("/#/workers")
        expect(table(page, "Queues")).to_be_visible()
        button(page, "Dark theme").click()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")

        cluster.server.kill()
        # A request that the kill cuts short shows an alert of its own.
        expect(page.get_by_role("alert").filter(has_text="does not answer")).to_be_visible()
        expect(table(page, "Queues")).to_be_visible()
        cluster.start_server()
        expect(page.get_by_role("alert")).to_have_count(0)
