def test_a_version_may_lose_its_last_zero_and_an_unknown_one_gets_the_stored_releases(forkwatch, committed):
    assert forkwatch.json("compare", "1.6.5", "1.7")["cells"] == forkwatch.json("compare", "1.6.5", "1.7.0")["cells"]
    message = forkwatch("compare", "1.6.5", "1.77", status=2).stderr
    assert "1.6.5, 1.7.0" in message and "other builds" in message and "c3299d2c59" not in message
