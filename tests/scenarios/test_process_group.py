import pytest

pytestmark = pytest.mark.e2e


@pytest.mark.parametrize(("fault", "words"), [("own_port", "rank 1 uses port"), ("missing_rank", "not there: rank 1")])
def test_ranks_that_never_meet(real, fault, words):
    options = ("--python=3.9", "--with=torch==1.12.1", f"--param=fault={fault}", "--trials=1")
    assert words in real.cell("process_group", *options, status=1, seconds=3000)["hangs"][0]["explanation"]
