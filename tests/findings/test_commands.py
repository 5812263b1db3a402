import sys


def test_the_command_that_reproduces_runs_as_printed(forkwatch, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("else where") / "job.py").write_text(
        "import os, sys\nopen('seen', 'w').write(repr([sys.argv[1:], os.environ['API_KEY']]))\nsys.exit(1)"
    )
    arguments = ["--password", "hunter2", str(outside), str(forkwatch.folder / "in.txt"), "it's"]
    output = forkwatch("run", outside, "--env=API_KEY=abc123xyz", "--trials=1", "--", *arguments, status=1).stdout
    command, _, names = output.unwrapped.partition("Again: forkwatch ")[2].splitlines()[0].partition("# first set ")
    secrets = names.removesuffix(" (too private to store)").split(", ")
    assert secrets == ["API_KEY", "PASSWORD"]
    (forkwatch.folder / "seen").unlink()
    env = {"API_KEY": "abc123xyz", "PASSWORD": "hunter2"}
    assert forkwatch.execute(["sh", "-c", f"{sys.executable} -m forkwatch {command}"], env=env).returncode == 1
    arguments[3] = "./in.txt"
    assert (forkwatch.folder / "seen").read_text() == repr([arguments, "abc123xyz"])
    assert "else where" not in str(forkwatch.stored("cells.jsonl"))
