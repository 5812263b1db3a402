"""The dashboard in a real browser, on small stores of real runs and on the committed results."""

import datetime
import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from driver import PYTHON

SWITCH = "import os, time\nif os.path.exists('hang'):\n    time.sleep(60)\n"
POOL = "import multiprocessing\nif __name__ == '__main__':\n    (p := multiprocessing.Process()).start(); p.join()\n"


@pytest.fixture
def site(forkwatch, browser):
    def visit(*links):
        forkwatch("report", "--no-asv", status=0)
        browser.goto((forkwatch.folder / "site/index.html").as_uri())
        for link in links:
            browser.get_by_role("link", name=link).first.click()
            browser.wait_for_load_state()
        return browser

    return visit


def banner(page):
    section = page.locator(".banner").first
    return section.get_attribute("class").split()[1], section.locator("h1").inner_text()


def squares(page):
    """The first row of the grid of hangs, by column."""
    cells = page.locator("table.grid").first.locator("tbody tr").first.locator("td").all()
    return {cell.get_attribute("data-key"): " ".join(cell.inner_text().split()) for cell in cells}


def charts(page):
    return json.loads(page.locator("#charts").text_content())


def on(machine):
    return {"FORKWATCH_MACHINE": machine}


def test_several_nights_on_two_machines(forkwatch, uses_demo, site):
    block = f'[nightly.b]\nscenario = "script.py"\npython = "{sys.executable}"\nvary.demo = "latest"\noverlap = true\n'
    forkwatch.script(block + 'metric = "hang_rate"\nmargin = 0.6', "forkwatch.toml")
    forkwatch("nightly", "--as-of=2024-01-20", env=on("east"), status=0)
    forkwatch("nightly", "--as-of=2024-02-20", env=on("east"), status=0)
    assert banner(site())[0] == "fine"
    forkwatch("nightly", "--as-of=2024-03-20", env=on("east"), status=1)
    forkwatch("run", "--trials=1", "--", "true", env=on("west"), status=0)
    page = site()
    assert banner(page) == ("bad", "▲ 1 new regression")
    page.get_by_label("Machine").select_option("west")
    assert page.locator("li.new:visible").count() == 0
    nights = charts(site("script.py"))[0]
    assert [(p["x"], p["y"]) for p in nights["lines"][0]["points"]] == [
        ("2024-01-20", 0),
        ("2024-02-20", 0),
        ("2024-03-20", 1),
    ]
    page = site("Runs", "nightly")
    assert "new regression" in page.locator("h1").inner_text()
    page.get_by_role("link", name="demo 1.1 → 1.2").click()
    assert page.locator("h2").first.inner_text().startswith("Why demo 1.2 hung")


def test_trouble_stands_until_the_same_thing_is_measured_as_well(forkwatch, site):
    words = ["run", forkwatch.script(SWITCH), "--timeout=1", "--overlap"]
    (switch := forkwatch.folder / "hang").touch()
    forkwatch(*words, "--trials=3", env=on("east"), status=1)
    switch.unlink()
    forkwatch(*words, "--trials=3", env=on("west"), status=0)
    forkwatch("run", "--trials=1", "--", "true", env=on("east"), status=0)
    assert banner(site()) == ("bad", "▲ 1 configuration hung")
    forkwatch(*words, "--trials=1", env=on("east"), status=0)
    page = site()
    assert banner(page) == ("bad", "▲ 1 configuration hung")
    page.locator("[data-machine=east]").get_by_role("link", name="script.py").click()
    assert squares(page)["no child process"].startswith("▲ 3/4")
    forkwatch.script(SWITCH + "# mended\n")
    forkwatch(*words, "--trials=1", env=on("east"), status=0)
    page = site()
    assert banner(page)[0] == "fine"
    page.locator("[data-machine=east]").get_by_role("link", name="script.py").click()
    assert re.fullmatch(r"0/1 .*▲ 3/4 with another lock, script or deadline", squares(page)["no child process"])


def test_old_data_is_not_green_whenever_the_page_was_built(forkwatch, site, browser):
    forkwatch("run", "--trials=1", "--", "true", status=0)
    assert banner(site())[0] == "fine"
    browser.clock.set_fixed_time(datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=21, hours=1))
    browser.reload()
    assert banner(browser) == ("doubt", "? No new regression found, but the data is 21 days old")
    (header,) = forkwatch.folder.glob("results/*/*/run.json")
    header.write_text(json.dumps(json.loads(header.read_text()) | {"started": "2024-01-01T00:00:00Z"}))
    forkwatch("report", "--no-asv", status=0)
    assert "days old" in (forkwatch.folder / "site/badge.svg").read_text()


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


def test_every_measured_point_is_drawn_or_counted(forkwatch, uses_demo, site):
    values = ",".join(map(str, range(9)))
    forkwatch("run", *uses_demo, "--vary=demo=1.0,1.1", f"--param=a={values}", "--trials=1", "--compare=none")
    forkwatch("run", *uses_demo, "--vary=demo=1.5", "--with=trim==1.0", "--trials=1", status=0)
    forkwatch("run", *uses_demo, "--vary=demo=1.7", "--trials=1", status=1)
    for chart in charts(site("script.py")):
        assert len(chart["loose"]) + sum(len(line["points"]) for line in chart["lines"]) == 19
        assert "Not drawn: 1 measured configuration" in chart["note"]
    assert "10th to 90th percentile" in charts(site("script.py"))[0]["loose"][0]["text"]


def test_a_copied_command_finds_the_same_improvement(forkwatch, uses_demo, site):
    forkwatch("run", *uses_demo, "--vary=demo=1.3,1.5", "--metric=hang_rate", status=1)
    page = site("demo 1.3 → 1.5")
    assert page.locator(".lead").inner_text().startswith("The hang ended with demo 1.5")
    assert page.locator("h2").first.inner_text().startswith("Why demo 1.3 hung")
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_role("button", name="Copied").wait_for()
    command = page.evaluate("navigator.clipboard.readText()")
    path = shlex.quote(str(Path(sys.executable).parent))
    done = forkwatch.execute(["sh", "-c", f"PATH={path}:$PATH {command}"])
    assert "IMPROVEMENT  script.py · demo 1.3 → 1.5" in done.stdout, done.stderr


def test_a_slowdowns_page_has_its_cause_and_the_matrix_file_can_accept_it(forkwatch, uses_demo, site):
    forkwatch("run", *uses_demo, "--vary=demo=1.5,1.6", "--metric=step:work", status=1)
    assert "demo.py" in site("demo 1.5 → 1.6").locator(".causes li").first.inner_text()
    assert banner(site())[0] == "bad"
    known = 'known = [{ metric = "step:work", before = "1.5", after = "1.6" }]'
    forkwatch.script(f'[default.a]\nscenario = "script.py"\npython = "{PYTHON}"\n{known}', "forkwatch.toml")
    assert banner(site())[0] == "fine"


def test_the_filter_reads_packages_and_versions_and_outlives_the_skip_link(committed, site):
    page = site()
    field, findings = page.get_by_label("Filter"), page.locator(".findings li:visible a")

    def blamed(query):
        field.fill(query)
        return {text.split()[0] for text in findings.all_inner_texts()}

    assert blamed("ray") == {"ray"}
    assert blamed("torch") == {"torch"}
    assert blamed("lightning") == {"pytorch-lightning"}
    assert blamed("PyTorch_Lightning") == {"pytorch-lightning"}
    field.focus()
    page.get_by_role("link", name="Skip to the content").focus()
    page.keyboard.press("Enter")
    page.wait_for_url("**/*q=PyTorch_Lightning")
    assert field.input_value() == "PyTorch_Lightning"
    field.fill("ray >= 2.4, <2.9")
    page.locator("[data-machine]").first.get_by_role("link", name="pool_in_ray", exact=True).click()
    page.wait_for_load_state()
    versions = page.locator("table.grid").first.locator("tr:visible th[data-key=ray]")
    assert set(versions.all_inner_texts()) == {"2.4.0", "2.6.3", "2.7.2", "2.8.1"}
    for query in ("ray 2.2", "ray==2.2", "ray=2.2.*", "ray~=2.2.0", "2.2.0"):  # not 2.20
        page.get_by_label("Filter").fill(query)
        assert set(versions.all_inner_texts()) == {"2.2.0"}, query
    page.get_by_label("Filter").fill("ray>=banana")
    assert page.locator("output").inner_text().startswith("“banana” is not a version")


def test_the_committed_history_is_one_picture_and_every_fact_is_shown(committed, site):
    page = site("History")
    torch = charts(page)[0]
    assert torch["releases"] >= 20
    assert [panel["title"] for panel in torch["panels"]] == [
        "Import time",
        "Device-probe latency, with no GPU",
        "Process-group init time",
    ]
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as PNG").first.click()
    assert Path(download.value.path()).read_bytes().startswith(b"\x89PNG")
    page.get_by_role("link", name="forkwatch", exact=True).click()
    page.locator("[data-machine*=h200]").get_by_role("link", name="dataloader", exact=True).click()
    assert "helpful error" in page.locator("td[data-key=worker]").all_inner_texts()[0]


def test_a_findings_page_has_its_own_stacks_however_often_its_hang_was_seen_since(committed, site):
    page = site("ray 2.4.0 → 2.9.0")
    assert "ray/_private/worker.py" in page.locator(".diagnosis").first.inner_text()  # Ray 1.13 has ray/worker.py


def test_every_result_in_the_widest_grid_is_in_view_on_a_desktop(committed, site, browser):
    browser.set_viewport_size({"width": 1280, "height": 800})
    page = site()
    page.locator(".cards").get_by_role("link", name="lightning_in_ray", exact=True).first.click()
    page.wait_for_load_state()
    assert page.locator(".scroll").first.evaluate("grid => grid.scrollWidth <= grid.clientWidth")


def test_a_hang_that_the_matrix_file_has_come_to_expect_no_longer_stands(forkwatch, site):
    block = f'[default.a]\nscenario = "{forkwatch.script(SWITCH)}"\ntimeout = 1\ntrials = 1\n'
    (forkwatch.folder / "hang").touch()
    forkwatch.script(block, "forkwatch.toml")
    forkwatch("matrix")
    assert "1 configuration hung" in banner(site())[1]
    forkwatch.script(block + 'expect = "fail"', "forkwatch.toml")
    assert "1 configuration hung" in banner(site())[1]
    forkwatch.script(block + 'expect = "hang"', "forkwatch.toml")
    assert banner(site())[0] == "fine"


def test_a_single_run_that_measured_nothing_is_counted_as_such(forkwatch, uses_demo, site):
    forkwatch("run", *uses_demo, "--vary=demo=99.0", status=3)
    assert "1 not measured" in " ".join(site().locator(".counts").inner_text().split())


def test_a_runs_page_gives_the_causes_that_the_run_itself_found(committed, site):
    page, checked = site(), 0
    for path in committed.glob("*/*/summary.json"):
        summary = json.loads(path.read_text())
        if causes := [each["causes"][0]["what"] for each in summary["findings"] if each.get("causes")]:
            page.goto((committed.parent / "site/runs.html").as_uri())
            page.locator("tr", has_text=summary["run"]).get_by_role("link").first.click()
            page.wait_for_load_state()
            assert sorted(re.findall(r"largest change is in (.*?)\. Found", page.inner_text("main"))) == sorted(causes)
            checked += 1
    assert checked >= 2
