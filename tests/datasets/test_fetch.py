import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from sklearn_advnids.datasets import _fetch, fetch_unsw_nb15


@pytest.fixture
def site(tables, tmp_path, monkeypatch):
    """A loopback server with four small files, and a fetch that is aimed at it."""
    content = tables.text(tables.samples["unsw"][1:]).encode()
    checksums = dict.fromkeys([1, 2, 3, 4], hashlib.md5(content).hexdigest())
    monkeypatch.setattr(_fetch, "_MD5", checksums)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(body=content, status=200, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(self.path)
            self.send_response(site.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(site.body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/{{name}}"
        site.fetch = lambda **options: fetch_unsw_nb15(
            **{"url": url, "data_home": tmp_path} | options
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield site
        server.shutdown()


def test_downloads_once_and_shows_terms(site, capsys):
    flows = site.fetch()
    assert flows.attack.tolist() == ["Normal", "DoS", "Normal"] * 4
    shown = capsys.readouterr().err
    assert "commercial use needs" in shown
    assert "commercial use needs" in flows.DESCR
    assert "100%" in shown
    assert len(site.fetch(parts=[2], download_if_missing=False).data) == 3
    assert site.requests == [f"/UNSW-NB15_{part}.csv" for part in (1, 2, 3, 4)]
    assert capsys.readouterr().err == ""


def test_damaged_cache_is_replaced(site):
    (path,) = site.fetch(parts=[1]).filenames
    path.write_bytes(site.body[:-1])
    with pytest.raises(OSError, match="absent or damaged"):
        site.fetch(parts=[1], download_if_missing=False)
    site.fetch(parts=[1])
    assert path.read_bytes() == site.body


@pytest.mark.parametrize("fault", ["404", "MD5", "IncompleteRead"])
def test_failed_download_leaves_nothing(site, tmp_path, fault):
    site.status = 404 if fault == "404" else 200
    site.body = site.body[:100] if fault == "IncompleteRead" else site.body[::-1]
    with pytest.raises(OSError, match=f"couldn't be downloaded.*{fault}"):
        site.fetch(progress=False)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_bad_parameters(site):
    with pytest.raises(ValueError, match="parts must be"):
        site.fetch(parts=[5])
    assert not site.requests
