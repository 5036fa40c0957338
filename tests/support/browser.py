"""Drives the page in headless Chromium."""

import contextlib
import subprocess
from pathlib import Path

from playwright.sync_api import sync_playwright

FIND_CHROMIUM = Path(__file__).parents[2] / "tools" / "find-chromium"
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
PATIENCE_MS = 120_000


@contextlib.contextmanager
def chromium():
    path = subprocess.check_output([FIND_CHROMIUM], text=True, timeout=900).strip()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextlib.contextmanager
def opened(browser, path, **options):
    """The drawn page. It must ask for nothing but itself, and log no error or warning."""
    options.setdefault("viewport", {"width": 1400, "height": 900})
    with browser.new_context(**options) as context:
        page, troubles, url = context.new_page(), [], Path(path).as_uri()
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: request.url == url or troubles.append(request.url))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.goto(url)
        while not troubles and not page.locator("body[data-drawn]").count():
            page.wait_for_timeout(20)
        assert not troubles, troubles
        yield page
        assert not troubles, troubles
