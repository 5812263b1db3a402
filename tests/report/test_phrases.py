def test_a_probes_time_always_says_whether_there_was_a_gpu(forkwatch, committed):
    for form in ("text", "markdown", "junit"):
        lines = forkwatch("compare", "1.6.5", "1.7.0", f"--format={form}").stdout.unwrapped.splitlines()
        probes = [line for line in lines if "probe time" in line]
        assert probes
        assert all("no GPU" in line for line in probes), form
