import pytest
from package_index import HANG, OK, wheel


def test_the_gate_builds_a_checkout_again_after_an_edit(forkwatch, uses_demo):
    (checkout := forkwatch.folder / "checkout").mkdir()
    (checkout / "pyproject.toml").write_text(
        '[project]\nname = "demo"\nversion = "1.1"\n[build-system]\nrequires = ["uv_build"]\n'
        'build-backend = "uv_build"\n[tool.uv.build-backend]\nmodule-root = ""\n'
    )
    (checkout / "demo").mkdir()
    words = ("checkout", *uses_demo, "--against=1.1", "--margin=0.5", "--metric=hang_rate")
    for source, status in ((OK, 0), (HANG, 1)):
        (checkout / "demo/__init__.py").write_text(source)
        assert len(forkwatch.json("gate", *words, status=status)["findings"]) == status


@pytest.mark.parametrize(("source", "status"), [(OK, 0), (HANG, 1)])
def test_the_gate_fails_only_on_a_regression(forkwatch, uses_demo, source, status):
    (forkwatch.folder / "demo-1.1-py3-none-any.whl").write_bytes(wheel("demo", "1.1", source + "# edited"))
    words = ("./demo-1.1-py3-none-any.whl", *uses_demo, "--against=1.1", "--margin=0.5", "--metric=hang_rate")
    assert len(forkwatch.json("gate", *words, status=status)["findings"]) == status
