from driver import ONCE


def test_the_probe_carries_parameters_facts_and_first_calls(forkwatch):
    script = forkwatch.script("""
        import os, time
        from forkwatch_probe import fact, param, step
        fact("said", [param("word", "none"), param("other", "default"), 1.5, None, 'é"\\n'])
        fact("when", time.time())
        for pause in (0.2, 0):
            with step("call"):
                time.sleep(pause)
        open(os.environ["FORKWATCH_EVENTS"], "a").write('junk\\n{"event": "end"}\\n[]\\n')
    """)
    cell = forkwatch.cell(script, "--param", "word=hi", *ONCE, status=0)
    assert cell["facts"]["said"] == ["hi", "default", 1.5, None, 'é"\n']
    assert list(cell["unstable_facts"]) == ["when"]
    assert cell["steps"]["call"]["median"] >= 0.2


def test_the_start_method_is_a_default_that_a_script_can_overrule(forkwatch):
    script = forkwatch.script("""
        import multiprocessing as mp, sys
        if __name__ == "__main__":
            if sys.argv[1:]:
                mp.set_start_method(sys.argv[1])
            child = mp.Process(target=int)
            child.start()
            child.join()
    """)
    cells = forkwatch.json("run", script, *ONCE, "--start-method=fork,spawn,forkserver", status=0)["cells"]
    assert [cell["start_methods_used"] for cell in cells] == [["fork"], ["spawn"], ["forkserver"]]
    assert forkwatch.cell(script, *ONCE, "--start-method=spawn", "--", "fork")["start_methods_used"] == ["fork"]


def test_an_existing_sitecustomize_still_runs(forkwatch):
    forkwatch.script("MINE = True", "sitecustomize.py")
    script = forkwatch.script("import sys; assert sys.modules['sitecustomize'].MINE")
    forkwatch("run", script, *ONCE, env={"PYTHONPATH": str(forkwatch.folder)}, status=0)
