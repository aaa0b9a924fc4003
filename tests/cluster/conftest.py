import pytest

from support.clusters import dask_scheduler, without_llknn


@pytest.fixture(scope="session")
def empty_scheduler():
    """Shared by tests that bring their own workers. It cannot import llknn, and need not."""
    with dask_scheduler(**without_llknn()) as scheduler:
        yield scheduler
