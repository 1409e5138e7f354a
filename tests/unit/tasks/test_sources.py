"""Finding and downloading a data set's files."""

import functools
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import fedray
from fedray.tasks.sources import Source


def test_named_files_are_downloaded_once_or_asked_for(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("FEDRAY_DATA", str(tmp_path / "mine"))
    Path("a.txt").write_text("rows")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        source = Source("set", {"a.txt": f"{url}/a.txt"})
        assert source.files()[0].read_text() == "rows"
        with pytest.raises(fedray.InputError, match=r"(?s)mine/other.*b\.txt"):
            Source("other", {"b.txt": f"{url}/b.txt"}).files()
        server.shutdown()
    assert source.files()[0].read_text() == "rows"
