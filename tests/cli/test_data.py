import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from detmpi.cli.main import main
from detmpi.data import describe


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on loopback, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("DETMPI_DATA", raising=False)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_fetched_set_is_found_by_name(mirror, tmp_path, capsys):
    (tmp_path / "w1a").write_text("1 1:1\n-1 2:1\n")
    assert main(["data", "fetch", "w1a", "--mirror", mirror]) == 0
    assert main(["data", "list"]) == main(["data", "describe", "w1a"]) == 0
    out = capsys.readouterr().out
    assert out.count(str(tmp_path / "cache/detmpi/w1a")) == 3
    assert "2 rows, 300 features" in out


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("a9a", "1 1:1\n", "SHA256"), ("w1a", "<html>Log in", "web page"), ("a1a", None, "404")],
)
def test_a_bad_download_is_not_kept(mirror, tmp_path, capsys, name, content, cause):
    if content:
        (tmp_path / name).write_text(content)
    assert main(["data", "fetch", name, "--mirror", mirror]) == 2
    assert cause in capsys.readouterr().err
    assert not list((tmp_path / "cache/detmpi").iterdir())


@pytest.mark.parametrize("limit", [100, 5])
def test_describe_gives_the_condition_number(small, capsys, monkeypatch, limit):
    monkeypatch.setattr(describe, "MOST_FEATURES_FOR_SPECTRUM", limit)
    assert main(["data", "describe", str(small[0]), "--reg", "0.01", "--features", "70"]) == 0
    rows = np.pad(small[1], [(0, 0), (0, 61)])
    assert (
        f" {np.linalg.cond(rows.T @ rows / 244 + 0.02 * np.eye(70)):.4g} "
        in capsys.readouterr().out
    )


def test_prepare_overwrites_no_input_and_writes_through_a_link(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DETMPI_DATA", str(tmp_path))
    (tmp_path / "rows").write_text("1 1:1\n0 2:1\n")
    (tmp_path / "other").write_text("")
    (tmp_path / "link").symlink_to(tmp_path / "other")

    def prepare(out, *force):
        status = main(["data", "prepare", "rows", "--out", str(tmp_path / out), *force])
        return status, capsys.readouterr().err

    for arguments, cause in (["link"], "exists"), (["rows", "--force"], "is an input"):
        status, message = prepare(*arguments)
        assert status == 2 and cause in message
    assert prepare("link", "--force") == (0, "")
    assert (tmp_path / "other").read_bytes().startswith(b"detmpi data")
