import pytest

from support.accelerator_jobs import Platform
from support.simgpu import simulated_platform


@pytest.fixture(scope="session")
def simulator() -> Platform:
    return simulated_platform()
