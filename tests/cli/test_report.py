def test_a_report_of_a_store_that_does_not_exist_says_so(forkwatch):
    assert "nowhere does not exist" in forkwatch("report", "--results=nowhere", "--no-asv", status=0).stderr
