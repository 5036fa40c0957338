import sys

import pytest

from support.stacks import STACK_JOBS, results, torchrun


@pytest.fixture(scope="session")
def untraced():
    """The losses of ddp.py."""
    losses = results(torchrun(sys.executable, STACK_JOBS / "ddp.py"))
    assert len(losses) == 8
    return losses
