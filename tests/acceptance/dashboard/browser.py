"""A browser on the dashboard. A script's error, a policy's refusal or another host fails a test."""

from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@contextmanager
def page_at(browser, url):
    faults = []

    def note_refusal(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(base_url=url) as context:
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", note_refusal)
        context.on("request", lambda request: url in request.url or faults.append(request.url))
        try:
            yield context.new_page()
        finally:
            assert faults == []


def id_shown(page):
    """The id that the address ends in. In Firefox, `page.url` lags behind it."""
    return page.evaluate("location.hash").rpartition("/")[2]


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def field(page, place):
    return page.locator(f'[name="{place}"]')


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def confirm(page, name):
    button(page, name).click()
    button(page.get_by_role("dialog"), name).click()


def table(page, name):
    return page.get_by_role("group", name=name, exact=True)


def assert_accessible(page):
    """In light on a wide screen, and in dark on a narrow one, which must not scroll sideways."""
    expect(page.get_by_text("Loading…")).to_have_count(0)
    for scheme, width in (("dark", 360), ("light", 1280)):
        # Not by the theme's button, which would take the focus, and Firefox emulates no scheme.
        page.evaluate("scheme => document.documentElement.dataset.theme = scheme", scheme)
        page.set_viewport_size({"width": width, "height": 800})
        if page.context.browser.browser_type.name == "chromium":  # Axe judges the same markup.
            found = Axe().run(page)
            assert found.violations_count == 0, found.generate_report()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
