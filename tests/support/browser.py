"""Drives the page in headless Chromium."""

import contextlib
import subprocess
import time
from dataclasses import dataclass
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
def opened(browser, path, link="", **options):
    """The drawn page. It must ask for nothing but itself, and log no error or warning."""
    options.setdefault("viewport", {"width": 1400, "height": 900})
    with browser.new_context(**options) as context:
        page, troubles, url = context.new_page(), [], Path(path).as_uri()
        page.set_default_timeout(PATIENCE_MS)
        page.on(
            "request", lambda request: request.url.startswith(url) or troubles.append(request.url)
        )
        page.on("console", lambda message: troubles.append(message.text))
        page.on("dialog", lambda dialog: troubles.append(dialog.message) or dialog.dismiss())
        page.on("pageerror", lambda error: troubles.append(error.stack))
        page.goto(url + link)
        until(page, lambda: troubles or page.evaluate("document.body.dataset.drawn"))
        assert not troubles, troubles
        yield page
        assert not troubles, troubles


def until(page, condition):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (result := condition()):
        assert time.monotonic() < deadline, "the page never came to the expected state"
        page.wait_for_timeout(100)
    return result


@dataclass(frozen=True)
class Bar:
    """As the browser has laid it out, in pixels from the top left of the window."""

    text: str
    style: str
    row: str  # the name on the label beside it
    left: float
    right: float
    top: float
    outlined: bool
    fill: str


_BARS = """(section) => {
  const labels = [...section.querySelectorAll(".label")];
  return [...section.querySelectorAll(".barlayer .trace")].flatMap((trace, index) =>
    [...trace.querySelectorAll(".point")].map((point) => {
      const path = point.querySelector("path");
      const { left, right, top } = path.getBoundingClientRect();
      const label = labels.findLast((found) => found.getBoundingClientRect().top <= top);
      const lines = [...point.querySelectorAll("tspan.line")].map((line) => line.textContent);
      return {
        text: lines.join(" | ") || point.textContent,
        style: section.querySelector(".plot").data[index].name,
        row: label?.querySelector("b").textContent ?? "",
        left, right, top,
        outlined: parseFloat(path.style.strokeWidth) > 2,
        fill: path.style.fill,
      };
    }));
}"""


def bars(page, view="timeline", **wanted):
    found = [Bar(**fields) for fields in page.eval_on_selector(f"#{view}", _BARS)]
    return [bar for bar in found if all(getattr(bar, k) == v for k, v in wanted.items())]


def rows(page, view="timeline"):
    return page.locator(f"#{view} .label b").all_text_contents()


def point_at(page, bar):
    page.mouse.move((bar.left + bar.right) / 2, bar.top + 8)
    until(page, page.locator("#tooltip").is_visible)


def click_on(page, bar):
    point_at(page, bar)
    page.mouse.down()
    page.mouse.up()


def texts(page, view="timeline", **wanted):
    return [bar.text for bar in bars(page, view, **wanted)]


def shown_seconds(page):
    return page.eval_on_selector("#timeline .plot", "(plot) => plot.layout.xaxis.range")
