"""The page for 1,024 ranks of 2,000 collectives: time to write, size, and time to first draw."""

import tempfile
from pathlib import Path

from support.browser import chromium, opened
from support.figures import measure, show
from support.large_job import write_large_job
from support.processes import PYTRACER

RANKS, COLLECTIVES, CULPRIT = 1024, 2000, 700


def renderer_cpu_seconds(browser):
    found = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return max(process["cpuTime"] for process in found if process["type"] == "renderer")


def run_case(directory, culprit):
    traces, page = directory / "traces", directory / "page.html"
    write_large_job(traces, RANKS, COLLECTIVES, culprit, several_groups=True)
    usage = measure([*PYTRACER, "view", traces, "-o", page])
    assert usage.code == 0, usage.output
    note = f"({usage.cpu_seconds:.1f} s of CPU, {usage.megabytes:.0f} MB of memory)"
    show("written", usage.seconds, "s", at_most=10, note=note)
    show("size", page.stat().st_size / 1e6, "MB", at_most=15)
    with chromium() as browser, opened(browser, page) as drawn:
        named = drawn.locator("#timeline .label.named b").all_text_contents()
        assert named == ([] if culprit is None else [f"rank {culprit}"]), named
        seconds = int(drawn.get_attribute("body", "data-drawn")) / 1000
        note = f"({renderer_cpu_seconds(browser):.1f} s of CPU)"
        show("all views drawn", seconds, "s", at_most=3, note=note)


def main():
    for name, culprit in (("a mismatch", CULPRIT), ("healthy", None)):
        print(f"{RANKS:,} ranks x {COLLECTIVES:,} collectives, in three kinds of group: {name}")
        with tempfile.TemporaryDirectory() as directory:
            run_case(Path(directory), culprit)


if __name__ == "__main__":
    main()
