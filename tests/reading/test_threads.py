from forkwatch.reading.threads import call_in


def test_newer_kernels_wait_channels():
    assert [call_in(name) for name in ("futex_do_wait", "do_wait", "anon_pipe_read")] == ["futex", "wait4", "read"]
