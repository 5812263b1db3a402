import pytest
from driver import PROGRAMS


@pytest.mark.e2e
@pytest.mark.parametrize(
    ("fault", "python", "rule"),
    [("retiring", "3.11", "pool_has_no_workers"), ("cancelling", "3.9", "executor_missed_its_shutdown")],
)
def test_an_executors_own_faults(real, fault, python, rule):
    real("run", PROGRAMS / "executors.py", f"--python={python}", "--trials=1", "--timeout=6", "--", fault, status=1)
    assert {report["diagnosis"]["rule"] for report in real.reports()} == {rule}
