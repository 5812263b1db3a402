def test_times_come_before_facts_even_where_the_first_cell_has_none(forkwatch):
    script = forkwatch.script("import os, sys; sys.exit(os.environ['A'] == 'bad')")
    lines = forkwatch("run", script, "--vary-env=A=bad,good", "--trials=1", status=1).stdout.splitlines()
    assert ["A", "hangs", "failures", "total", "forks"] in [line.split() for line in lines]
