from package_index import OK, wheel


def test_options_are_honoured_or_refused(forkwatch, uses_demo):
    assert (
        "cannot honour --trials" in forkwatch("bisect", *uses_demo, "demo", "1.0", "1.3", "--trials=3", status=2).stderr
    )
    assert "Add --cluster" in forkwatch("run", *uses_demo, "--gpus=1", status=2).stderr
    mistyped = forkwatch("bisect", *uses_demo, "demo", "1.0", "1.1", "--signature=0123456789", status=3)
    assert "no trial had the signature 0123456789" in mistyped.stdout
    (forkwatch.folder / "demo-1.1-py3-none-any.whl").write_bytes(wheel("demo", "1.1", OK))
    forkwatch.script('[nightly.b]\nscenario = "script.py"\nvary = { demo = "latest" }\nenv = "A=1"', "forkwatch.toml")
    options = ("--against=1.1", "--trials=2", "--timeout=7", "--env=B=2")
    cells = forkwatch.json("gate", "./demo-1.1-py3-none-any.whl", *options, status=0)["cells"]
    assert [(c["trials"], c["timeout"], c["variables"]) for c in cells] == [(2, 7, {"A": "1", "B": "2"})] * 2
