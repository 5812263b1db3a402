from support.sites import squares

POOL = "import multiprocessing\nif __name__ == '__main__':\n    (p := multiprocessing.Process()).start(); p.join()\n"


def test_one_grid_by_the_method_really_used_with_its_gaps_shown_on_a_phone(forkwatch, site, browser):
    script = forkwatch.script(POOL)
    default = forkwatch.cell(script, "--trials=2")["start_methods_used"][0]
    forkwatch("run", script, "--trials=1", f"--start-method={default}", status=0)
    browser.set_viewport_size({"width": 375, "height": 700})
    found = squares(site("script.py"))
    assert found.pop(default) == "0/3 rules out > 71%"
    assert list(found.values()) == ["never measured"] * 2
    assert browser.locator("table.grid").first.locator("td.none:visible").count() == 2


def test_a_skipped_cell_is_not_counted_as_clean(forkwatch, site):
    script = forkwatch.script("from forkwatch_probe import param, skip\nif param('a', '') == '1': skip('not here')")
    forkwatch("run", script, "--param=a=1,2", "--trials=1", "--compare=none", status=0)
    assert site().locator(".cards small").inner_text() == "2 configurations: 1 with no hang seen, 1 skipped"


def test_every_result_in_the_widest_grid_is_in_view_on_a_desktop(committed, site, browser):
    browser.set_viewport_size({"width": 1280, "height": 800})
    page = site()
    page.locator(".cards").get_by_role("link", name="lightning_in_ray", exact=True).first.click()
    page.wait_for_load_state()
    assert page.locator(".scroll").first.evaluate("grid => grid.scrollWidth <= grid.clientWidth")
