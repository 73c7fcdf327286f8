"""Each test runs in Chromium and in Firefox, against a real server whose answers it can spoil."""

import asyncio
import re
import shutil
from contextlib import contextmanager

import pytest
from fastapi import Response
from playwright.sync_api import sync_playwright

from tests.acceptance.dashboard.browser import page_at
from tests.servers import missing


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    """The folder that the browser saves to. Firefox sends its driver no event for a saved blob."""
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request, downloads):
    if not (program := shutil.which(name := request.param) or shutil.which(f"{name}-esr")):
        missing(f"{name} is not installed.")
    options = {"executable_path": program, "downloads_path": downloads}
    if name == "firefox":
        options["channel"] = "moz-firefox"  # Firefox as Mozilla builds it.
        # Its panel of downloads would take the keyboard's focus.
        options["firefox_user_prefs"] = {"browser.download.alwaysOpenPanel": False}
    with sync_playwright() as playwright:
        yield getattr(playwright, name).launch(**options)


class Network:
    """An ASGI application in front of the API, as an unreliable proxy would be."""

    def __init__(self, app):
        self._app, self._trouble = app, (None, None)

    @contextmanager
    def spoiling(self, pattern, how):
        """Requests that match `fail` with a 500, `hang` until the end, or `lose` their answer."""
        self._trouble = pattern, how
        try:
            yield
        finally:
            self._trouble = None, None

    async def __call__(self, scope, receive, send):
        pattern, how = trouble = self._trouble
        if not pattern or not re.match(pattern, f"{scope['method']} {scope['path']}"):
            return await self._app(scope, receive, send)
        if how == "hang":
            while self._trouble is trouble:
                await asyncio.sleep(0.02)
            return await self._app(scope, receive, send)
        if how == "lose":
            await self._app(scope, receive, lambda _: asyncio.sleep(0))
        return await Response(status_code=502 if how == "lose" else 500)(scope, receive, send)


@pytest.fixture
def network(api):
    return Network(api.http.app)


@pytest.fixture
def page(browser, site):
    with page_at(browser, site) as opened:
        yield opened
