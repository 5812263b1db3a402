"""The dashboard in a real browser, the comparison formats, and the DataFrames."""

import csv
import io
import json
import os
from xml.etree import ElementTree

import pytest
from driver import ROOT

import forkwatch as package
from forkwatch.findings.summary import summary_of
from forkwatch.report.formats import as_markdown
from forkwatch.store.history import read_history

HOSTILE = "=1+1<script>alert(1)</script>\x1b[31m\x07|```"


def test_from_the_front_page_to_the_childs_stack(forkwatch, committed, browser):
    forkwatch("report", "--output=deep/sub path", "--no-asv", status=0)
    site = forkwatch.folder / "deep/sub path"
    browser.goto((site / "index.html").as_uri())
    browser.locator("li.known", has_text="self-check").get_by_role("link").first.click()
    assert "sigterm_handler" in browser.locator("details[open] pre").first.inner_text()
    browser.goto((site / "index.html").as_uri() + "#q=pool_in_ray")
    assert browser.locator(".cards li:visible").all_inner_texts()[0].startswith("pool_in_ray")
    browser.set_viewport_size({"width": 375, "height": 700})
    pages = {path.name.partition("-")[0]: path for path in site.glob("*.html")}
    for path in [*pages.values(), *(p for p in site.glob("scenario-*") if "<h1>lightning_in_ray" in p.read_text())]:
        browser.goto(path.as_uri())
        assert browser.evaluate("document.documentElement.scrollWidth") <= 375, path.name
    assert browser.locator(".chart .main-svg").count() > 0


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


def test_a_scripts_words_stay_words(forkwatch, browser):
    source = f"import os\nif os.environ['V'] != '@a':\n    raise ValueError({HOSTILE!r})"
    script = forkwatch.script(source, "=<img src=x onerror=alert(1)>.py")
    runs = [forkwatch.json("run", f"./{script}", "--vary-env=V=@a,<b>", "--trials=8")["run"] for _ in range(2)]
    forkwatch("report", "--no-asv", status=0)
    for path in (forkwatch.folder / "site").glob("*.html"):
        browser.goto(path.as_uri())
        assert browser.locator("img").count() == 0
        assert "\x1b" not in path.read_text()
    for name in ("feed.xml", "badge.svg"):
        ElementTree.parse(forkwatch.folder / "site" / name)
    rows = list(csv.reader(io.StringIO(forkwatch("compare", *runs, "--format=csv").stdout)))
    assert rows[1][0] == f"'{script}"
    assert not any(text.startswith(("=", "@", "+", "-")) or "\x1b" in text for row in rows for text in row)
    suite = ElementTree.fromstring(forkwatch("compare", *runs, "--format=junit").stdout)[0]
    assert suite[0].get("classname") == script
    markdown = forkwatch("compare", *runs, "--format=markdown").stdout
    assert "&lt;img" in markdown
    assert "<img" not in markdown


def test_an_empty_store_a_damaged_run_and_a_missing_npm(forkwatch, committed):
    forkwatch("report", "--results=nothing", status=0)
    assert "forkwatch matrix" in (forkwatch.folder / "site/index.html").read_text()
    broken = min(committed.glob("*/*"))
    (broken / "trials.jsonl").write_text("{oops\n")
    git_only = forkwatch.folder / "bin"
    git_only.mkdir()
    done = forkwatch("report", env={"PATH": str(git_only), "FORKWATCH_CACHE": str(forkwatch.folder / "cold")}, status=0)
    page = (forkwatch.folder / "site/index.html").read_text()
    assert f"{broken.name} is damaged: trials.jsonl, line 1" in page
    assert "npm, which is not installed" in page
    assert "lightning_in_ray" in page
    assert broken.name in done.stderr


def test_cells_that_a_budget_left_out_are_not_shown_as_fine(forkwatch):
    blocks = "".join(f'[default.{name}]\ncommand = "sleep 0.{n}"\ntrials = 500\n' for n, name in enumerate("ab", 1))
    forkwatch.script(blocks, "forkwatch.toml")
    forkwatch("matrix", "--budget=4s", "--jobs=1", status=3)
    forkwatch("report", "--no-asv", status=0)
    page = (forkwatch.folder / "site/index.html").read_text()
    assert "not all was measured" in page
    assert "the run ended before any of its trials" in page


def test_times_come_before_facts_even_where_the_first_cell_has_none(forkwatch):
    script = forkwatch.script("import os, sys; sys.exit(os.environ['A'] == 'bad')")
    lines = forkwatch("run", script, "--vary-env=A=bad,good", "--trials=1", status=1).stdout.splitlines()
    assert ["A", "hangs", "failures", "total", "forks"] in [line.split() for line in lines]


def test_a_users_own_scenario_gets_a_fork_safety_table(forkwatch):
    script = forkwatch.script("from forkwatch_probe import fact, param\nfact('poisons_fork', param('call', '') == 'b')")
    forkwatch("run", script, "--param=call=a,b", "--trials=1", "--compare=none", status=0)
    forkwatch("report", "--no-asv", status=0)
    page = (forkwatch.folder / "site/fork-safety.html").read_text()
    assert (page.count("▲ poisons"), page.count("does not poison")) == (1, 1)


def test_a_space_in_a_blocks_name_is_no_search(forkwatch):
    forkwatch.script('[default."my block"]\ncommand = "true"\ntrials = 1', "forkwatch.toml")
    assert "· block" not in forkwatch("matrix", status=0).stdout


def test_a_folder_of_the_users_is_never_replaced(forkwatch):
    (forkwatch.folder / "site").mkdir()
    forkwatch.script("mine", "site/index.html")
    assert "not a site that forkwatch built" in forkwatch("report", status=2).stderr
    assert os.listdir(forkwatch.folder / "site") == ["index.html"]


def test_markdown_fits_in_a_comment():
    summary = max(
        (entry.summary for entry in read_history(ROOT / "results", summary_of).entries), key=lambda s: len(s.findings)
    )
    summary.findings *= 300
    assert 40_000 < len(text := as_markdown(summary)) < 65_536
    assert text.count("```") % 2 == 0


def test_the_data_frames_agree_with_the_summaries(committed):
    trials, findings = package.load_results(committed), package.load_findings(committed)
    summaries = [json.loads(path.read_text()) for path in committed.glob("*/*/summary.json")]
    assert len(trials) == sum(cell["trials"] for summary in summaries for cell in summary["cells"])
    assert len(findings) == sum(len(summary["findings"]) for summary in summaries)
    control = findings[findings["control"]].iloc[0]
    arm = trials[(trials["run"] == control["run"]) & (trials["cell"] == control["after_cell"])]
    assert set(arm["package:pytorch-lightning"]) == {"1.7.0"}
    assert (arm["outcome"] == "hang").mean() == pytest.approx(control["after_value"], abs=1e-3)
