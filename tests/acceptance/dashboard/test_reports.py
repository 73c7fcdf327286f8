"""The dashboard's pages for a ranking model: reliability, segments, and the served model."""

import re

import pytest
from playwright.sync_api import expect

from tests.acceptance.dashboard.browser import assert_accessible, button, confirm, table
from tests.clicks import SEVERAL, click_spec

pytestmark = pytest.mark.long


def test_a_candidate_with_several_labels_is_judged_against_the_served_model(api, train, page):
    judged = {"data": {"segments": ["country"]}, "training": {"epochs": 1}}
    spec = click_spec(api, SEVERAL, judged) | {"trees": {"max_trees": 20}}
    served, candidate = (train(api.post(spec)) for _ in range(2))
    api.client.point_model("shop", served["id"])
    page.goto(f"/#/jobs/{candidate['id']}")
    expect(table(page, "Metrics")).to_contain_text("click/calibration_error")
    expect(page.get_by_role("img", name=re.compile("^validation: predicted"))).to_be_visible()
    page.get_by_label("Metric", exact=True).select_option("seconds/rmse")
    (blank,) = (
        x
        for x in api.client.report(candidate["id"])["validation"]["segments"]["country"]
        if x["value"] == ""
    )
    expect(table(page, "Segments by country")).to_contain_text(
        f"(blank){blank['metrics']['seconds/rmse']:.4f}"
    )
    parts = api.client.report(candidate["id"])["validation"]["parts"]
    expect(table(page, "Each part alone")).to_contain_text(f"{parts['trees']['click/auc']:.4f}")
    count, weight = (parts[name]["seconds"] for name in ("tree_counts", "tree_weights"))
    said = f"{count} trees predict seconds, and their weight in the blend is {weight:.0%}."
    expect(page.get_by_text(said)).to_be_visible()
    button(page, "Predict").click()
    expect(page.get_by_text(re.compile(r"Probability of click: 0\.\d"))).to_be_visible()
    expect(page.get_by_text(re.compile(r"Predicted seconds: \d"))).to_be_visible()
    assert_accessible(page)

    confirm(page, "Compare with served")
    expect(table(page, "Results")).to_contain_text("Served as shop")
    for evaluation in api.client.jobs(kind="evaluation"):
        train(evaluation)
    expect(table(page, "Results")).to_contain_text("Test click/auc")
    expect(table(page, "Segments by country")).to_contain_text("Candidate, test")
    assert_accessible(page)
