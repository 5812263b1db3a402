import json

import pytest


@pytest.mark.e2e
def test_the_asv_site_works_offline_and_shows_the_regression(forkwatch, committed, browser):
    assert not forkwatch("report", status=0).stderr
    browser.goto((forkwatch.folder / "site/index.html").as_uri())
    browser.get_by_role("link", name="pytorch-lightning", exact=True).click()
    browser.get_by_role("link", name="Regressions").click()
    row = browser.locator("#regressions-body tr", has_text="track_hangs").filter(has_text="1.7.0").first
    assert "2022-08-02" in row.inner_text()
    assert "up from 0" in row.inner_text()
    tile = forkwatch.folder / "site/asv/pytorch-lightning/graphs/summary/hang_rate.track_hangs.json"
    assert min(rates := [rate for _, rate in json.loads(tile.read_text())]) == 0 < max(rates)
    row.get_by_role("link", name="1.7.0", exact=True).click()
    assert "pytorch-lightning==1.7.0" in browser.locator("output").inner_text()
