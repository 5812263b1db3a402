import zipfile

import pytest
from package_index import OK


def test_every_minor_takes_the_last_patch_of_each_and_stores_its_day(forkwatch, uses_demo, releases):
    releases(dict.fromkeys(["1.0.0", "1.0.1", "1.1.0", "1.1.9", "1.1.10", "1.2.0rc1", "2.0.0", "2.0.1"], OK))
    summary = forkwatch.json("run", *uses_demo, "--vary=demo>=1.0,<2.0.1", "--every=minor", "--trials=1", status=0)
    assert [(cell["at"]["demo"], cell["released"]["demo"]) for cell in summary["cells"]] == [
        ("1.0.1", "2024-02-10"),
        ("1.1.10", "2024-05-10"),
        ("2.0.0", "2024-07-10"),
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary=demo=1.0,1.1", "--every=minor"], "has none"),
        (["--vary=demo>=1", "--every=major"], "minor"),
        (["--disk-limit=0"], "gigabytes above zero"),
        (["--disk-limit=lots"], "gigabytes above zero"),
    ],
)
def test_what_cannot_be_honoured_is_refused(forkwatch, uses_demo, words, message):
    assert message in forkwatch("run", *uses_demo, *words, status=2).stderr


def test_a_release_that_needs_another_python_says_what_to_do(forkwatch, uses_demo):
    metadata = "Metadata-Version: 2.1\nName: later\nVersion: 1.0\nRequires-Python: >=4\n"
    (wheels := forkwatch.folder / "wheels").mkdir()
    with zipfile.ZipFile(wheels / "later-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("later-1.0.dist-info/METADATA", metadata)
        wheel.writestr("later-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("later-1.0.dist-info/RECORD", "")
    forkwatch.variables |= {"UV_FIND_LINKS": str(wheels)}
    assert "Choose a Python that it supports" in forkwatch.cell(*uses_demo, "--with=later==1.0", status=3)["reason"]
