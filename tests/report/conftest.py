import contextlib
from pathlib import Path

import pytest

from pytracer.cli import main
from support.browser import chromium, opened
from support.synthetic import write


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def view(browser, tmp_path):
    """Opens the page of a path, or of synthetic ranks."""
    with contextlib.ExitStack() as pages:

        def open_page(source, *flags, **options):
            if not isinstance(source, Path):
                write(tmp_path / "traces", source)
                source = tmp_path / "traces"
            assert main(["view", str(source), "-o", str(tmp_path / "page.html"), *flags]) == 0
            return pages.enter_context(opened(browser, tmp_path / "page.html", **options))

        yield open_page
