from forkwatch.snapshot.frames import native_name


def test_rust_symbols_are_made_readable():
    mangled = "_RNvMs3_NtCs7q0g3jU0gIq_10rayon_core5latchNtB5_9LockLatch14wait_and_reset"
    assert native_name(mangled) == "rayon_core::latch::LockLatch::wait_and_reset"
    assert [native_name(name) for name in ("_R", "dgemm_2x2")] == ["_R", "dgemm_2x2"]
