import pytest

pytestmark = pytest.mark.e2e


def test_the_control_fires_and_is_traced_to_rays_handler(real):
    summary = real.json("matrix", "--block=lightning", status=0, seconds=3000)
    assert summary["control"] == "fired"
    regression = summary["findings"][0]
    assert (regression["kind"], regression["before"], regression["after"]) == ("regression", "1.6.5", "1.7.0")
    assert "sigterm_handler" in regression["symptoms"][0]["explanation"]
    assert "num_cuda_devices" in regression["symptoms"][0]["explanation"]
    assert [(cell["facts"]["poisons_fork"], cell["outcomes"]["hang"]) for cell in summary["cells"][::2]] == [
        (True, 0)
    ] * 2
