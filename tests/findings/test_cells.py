from support.probed_scripts import probed


def test_a_scripts_own_step_called_total_is_the_one_that_is_timed(forkwatch):
    script = probed(forkwatch, "with step('total'): pass\ntime.sleep(0.3)")
    assert forkwatch.cell(script, "--trials=1", status=0)["steps"]["total"]["median"] < 0.3
