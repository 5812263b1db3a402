from driver import PYTHON
from package_index import Index
from support.searches import steps


def test_nights_blame_one_release_and_never_drift_on_to_it(forkwatch, uses_app):
    block = f'[nightly.app]\nscenario = "script.py"\npython = "{PYTHON}"\nwith = "app"\nmargin = 0.4\nmax-trials = 12\n'
    block += 'overlap = true\nmetric = "hang_rate"\n'
    forkwatch.script(block, "forkwatch.toml")

    def night(day, status):
        summary = forkwatch.json("nightly", f"--as-of={day}", status=status)
        (baseline,) = summary["night"]["baselines"].values()
        return summary, baseline

    _, first = night("2024-01-20", 0)
    quiet, same = night("2024-01-21", 0)
    assert (same["lock"], same["trials"], quiet["comparisons"]) == (first["lock"], first["trials"] + 10, [])
    _, good = night("2024-02-05", 0)
    assert good["lock"] != first["lock"]
    for day in ("2024-04-05", "2024-06-20"):
        summary, baseline = night(day, 1)
        assert (steps(summary), baseline["lock"]) == ([("regression", "engine", "1.1", "1.2")], good["lock"])
    forkwatch.script(block + 'known = { metric = "hang_rate", before = "1.1", after = "1.2" }', "forkwatch.toml")
    summary, baseline = night("2024-06-21", 0)
    assert summary["findings"][0]["known"]
    assert baseline["lock"] != good["lock"]


def test_a_baseline_that_cannot_be_built_is_not_replaced_unseen(forkwatch, uses_demo):
    forkwatch.script(
        f'[nightly.demo]\nscenario = "script.py"\npython = "{PYTHON}"\nwith = "demo"\ntrials = 1', "forkwatch.toml"
    )
    first = forkwatch.json("nightly", "--as-of=2024-02-15", status=0)
    with Index() as index:
        index.withdrawn = "demo-1.1-"
        cold = {"FORKWATCH_CACHE": str(forkwatch.folder / "cold"), "UV_NO_CACHE": "1", "UV_DEFAULT_INDEX": index.url}
        second = forkwatch.json("nightly", "--as-of=2024-03-15", env=cold, status=1)
    assert [cell["outcomes"]["hang"] for cell in second["cells"]] == [1, 0]
    assert second["night"]["baselines"] == first["night"]["baselines"]
    assert "rename the block" in second["warnings"][0]
