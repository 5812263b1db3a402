import base64

from driver import ON_LOOPBACK
from package_index import Index


def test_a_private_index_a_broken_download_and_then_no_network(forkwatch, namespaces, uses_demo):
    with Index() as index:
        index.authorization = "Basic " + base64.b64encode(b"me:s3cr3tpass").decode()
        forkwatch.variables |= {"UV_DEFAULT_INDEX": index.url.replace("//", "//me:s3cr3tpass@"), "UV_HTTP_RETRIES": "0"}
        forkwatch.variables |= {
            "FORKWATCH_CACHE": str(forkwatch.folder / "c"),
            "UV_CACHE_DIR": str(forkwatch.folder / "uv"),
        }
        words = (*uses_demo, "--with=demo==1.0", "--trials=1")
        index.break_downloads = True
        assert forkwatch.cell(*words, status=3)["status"] == "unavailable"
        index.break_downloads = False
        forkwatch("run", *words, status=0)
        (marker,) = forkwatch.folder.glob("c/environments/*/forkwatch-lock.txt")
        marker.unlink()  # as a kill in the middle of a build leaves it
        next(marker.parent.glob("lib/*/*/demo.py")).unlink()
        forkwatch("run", *words, status=0)
    forkwatch("run", *words, prefix=ON_LOOPBACK, status=0)
    stored = "".join(path.read_text() for path in forkwatch.folder.glob("results/**/*.*") if path.is_file())
    assert "s3cr3tpass" not in stored
    assert str(index.server_port) + "/" not in stored
