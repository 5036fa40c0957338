"""Old containers often cannot compile pyarrow or numpy, so the documented command must not try."""

import json
import re
import sys

import pytest

from support.environments import CHECKOUT, check

tomllib = pytest.importorskip("tomllib")
pytestmark = pytest.mark.slow


def documented_options():
    """The options that every `pip install` of pytracer in the manual has."""
    text = "".join((CHECKOUT / page).read_text() for page in ("README.md", "docs/install.md"))
    commands = re.findall(r"^(?:RUN )?pip install (.*)", text, re.MULTILINE)
    return set.intersection(*(set(re.findall(r"--[\w-]+", line)) for line in commands))


def resolve(options, requirements, scratch):
    dry_run = ("--dry-run", "--ignore-installed", "--quiet", "--report=-", f"--target={scratch}")
    report = check(sys.executable, "-m", "pip", "install", *dry_run, *options, *requirements)
    chosen = json.loads(report)["install"]
    return {item["metadata"]["name"]: item["download_info"]["url"] for item in chosen}


@pytest.mark.parametrize("python", ["3.10", "3.12"])
@pytest.mark.parametrize("glibc", [17, 27])
@pytest.mark.parametrize("processor", ["x86_64", "aarch64"])
def test_the_install_command_resolves_to_wheels(processor, glibc, python, tmp_path):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    tools = [*project["build-system"]["requires"], "cmake", "ninja"]
    direct = [*project["project"]["dependencies"], *tools]
    tags = ["1", "2010", "2014", *(f"_2_{minor}" for minor in range(5, glibc + 1))]
    target = [f"--python-version={python}", *(f"--platform=manylinux{t}_{processor}" for t in tags)]

    # For another platform pip either refuses source archives or follows no dependencies.
    everything = resolve([*target, "--only-binary=:all:"], direct, tmp_path)
    chosen = resolve(
        [*target, *documented_options(), "--no-deps"], [*direct, *everything], tmp_path
    )

    assert {"pyarrow", "numpy", "pystack"} <= set(chosen)
    assert [url for url in chosen.values() if not url.endswith(".whl")] == []
