import sys

import pytest

from support.environments import CACHE
from support.stacks import STACK_JOBS, results, torchrun


@pytest.fixture(scope="session")
def untraced():
    """The losses of ddp.py."""
    losses = results(torchrun(sys.executable, STACK_JOBS / "ddp.py"))
    assert len(losses) == 8
    return losses


@pytest.fixture
def offline_ray(tmp_path):
    # Without this file, Ray asks the cloud metadata services where it runs, statistics or not.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    return {
        "HOME": tmp_path,
        "XDG_CACHE_HOME": CACHE.parent,
        "RAY_USAGE_STATS_ENABLED": 0,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # on any system, this keeps Ray to localhost
    }
