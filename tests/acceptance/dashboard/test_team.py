"""Keys, roles and signing out, in the dashboard."""

import pytest
from playwright.sync_api import expect

from rowwise_tasks.store import deliveries
from tests.acceptance.dashboard.browser import (
    assert_accessible,
    button,
    field,
    link,
    table,
)

pytestmark = pytest.mark.long


@pytest.fixture
def further_settings():
    return {"api_token": "sesame"}


def sign_in(page, token, place=""):
    page.goto(f"/#/{place}")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_an_admin_makes_and_revokes_a_key_and_signs_out_of_every_tab(api, service, page):
    with service.database.write() as session:
        deliveries.register(session, "https://hooks.example/secret")
    api.cancel(job := api.submit({"name": "theirs"}))
    sign_in(page, api.client.create_key("web", "predict")["secret"], "team")
    expect(page.get_by_role("alert")).to_contain_text("may only predict")
    sign_in(page, "sesame", "team")
    expect(table(page, "Webhook messages")).to_contain_text("job.cancelledtheirs")
    page.get_by_label("Name", exact=True).fill("ada")
    page.get_by_label("Role", exact=True).select_option("train")
    button(page, "Make a key").click()
    expect(secret := page.get_by_label("The secret of ada")).to_be_focused()
    assert_accessible(page)

    sign_in(other := page.context.new_page(), secret.input_value(), f"jobs/{job['id']}")
    expect(other.get_by_text("ada (train)")).to_be_visible()
    expect(other.get_by_text("by admin")).to_be_visible()
    expect(link(other, "Clone")).to_be_visible()
    assert [button(other, "Delete").count(), link(other, "Team").count()] == [0, 0]
    page.bring_to_front()
    button(page, "Revoke ada").click()
    button(page.get_by_role("dialog"), "Revoke").click()
    expect(table(page, "Keys")).not_to_contain_text("ada")
    other.bring_to_front()
    sign_in(other, "sesame", f"jobs/{job['id']}")
    expect(button(other, "Delete")).to_be_visible()
    link(other, "Clone").click()
    field(other, "name").fill("my draft")

    page.bring_to_front()
    button(page, "Sign out").click()
    other.bring_to_front()
    expect(other.get_by_label("Token")).to_be_visible()
    other.reload()
    expect(other.get_by_label("Token")).to_be_visible()
    sign_in(other, "sesame", f"new?clone={job['id']}")
    expect(field(other, "name")).to_have_value("theirs")
