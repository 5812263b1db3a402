def test_time_in_c_is_not_put_on_the_python_function_that_it_calls_next(forkwatch):
    script = forkwatch.script("""
        import ctypes, functools, operator, os
        def callback():
            pass
        def load(pause):
            list(map(operator.call, [functools.partial(ctypes.PyDLL(None).usleep, pause), callback]))
        load(300_000 * (os.environ["ARM"] == "new"))
    """)
    (finding,) = forkwatch.json("run", script, "--vary-env=ARM=old,new", "--metric=step:total", status=0)["findings"]
    assert finding["causes"][0]["where"].endswith(" load")


def test_time_in_c_is_not_put_on_the_python_function_that_ran_just_before(forkwatch):
    script = forkwatch.script("""
        import ctypes, os, time
        usleep = ctypes.PyDLL(None).usleep
        def prepare(end):
            while time.monotonic() < end:
                pass
        def load(pause):
            usleep(pause)
        for turn in range(12):
            prepare(time.monotonic() + 0.001 + turn * 0.0002)
            load(60_000 * (os.environ["ARM"] == "new"))
    """)
    (finding,) = forkwatch.json("run", script, "--vary-env=ARM=old,new", "--metric=step:total", status=0)["findings"]
    grown = [(cause["where"].rpartition(" ")[2], cause["after"] - cause["before"]) for cause in finding["causes"]]
    assert sum(seconds for function, seconds in grown if function == "load") > 0.85 * 12 * 0.06
