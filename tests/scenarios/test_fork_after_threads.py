import pytest

pytestmark = pytest.mark.e2e


def test_a_fork_after_threads_is_traced_to_openmp(real):
    cell = real.cell("fork_after_threads", "--python=3.9", "--with=torch==1.12.1", "--trials=1", status=1, seconds=3000)
    assert "OpenMP thread pool" in cell["hangs"][0]["explanation"]
