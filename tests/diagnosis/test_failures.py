def test_errors_and_crashes_are_grouped_by_cause_and_frame(forkwatch):
    script = forkwatch.script("""
        import ctypes, os, forkwatch_probe
        def load():
            raise OSError(f"cannot read /data/{os.urandom(8).hex()}/shard at {os.urandom(2)[0]}")
        def save():
            raise OSError("cannot write")
        def peek():
            ctypes.string_at(0)
        globals()[forkwatch_probe.param("call", "")]()
    """)
    cells = forkwatch.json("run", script, "--param=call=load,save,peek", "--trials=2", status=1)["cells"]
    failures = [failure for cell in cells for failure in cell["failures"]]
    assert len({failure["signature"] for failure in failures}) == len(failures) == 3
    assert cells[0]["facts"]["error"] == "OSError: cannot read PATH at N"
    assert failures[2]["title"] == "killed by SIGSEGV"
    assert "peek" in failures[2]["explanation"]
