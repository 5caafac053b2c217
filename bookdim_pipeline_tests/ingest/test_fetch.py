import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.download import download_file
from bookdim_pipeline_tests.helpers import run_cli

BODY = bytes(range(256)) * 400


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.ranges.append(self.headers["Range"])
        is_resumed = (
            self.headers["Range"] and server.resumes and self.headers["If-Range"] == server.version
        )
        start_offset = int(self.headers["Range"][6:-1]) if is_resumed else 0
        self.send_response(404 if "missing" in self.path else 206 if is_resumed else 200)
        if is_resumed:
            self.send_header("Content-Range", f"bytes {start_offset}-{len(BODY) - 1}/{len(BODY)}")
        self.send_header("Content-Length", len(BODY) - start_offset)
        self.send_header("ETag", server.version)
        self.end_headers()
        self.wfile.write(BODY[start_offset : server.byte_limit])

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.ranges = []
        server.byte_limit = None
        server.resumes = True
        server.version = '"1"'
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("change", [{}, {"resumes": False}, {"version": '"2"'}])
def test_truncated_download_resumes_or_restarts(server, tmp_path, change):
    server.byte_limit = 5000
    target = tmp_path / "file.csv"
    with pytest.raises(BookdimError, match="5,000 of 102,400"):
        download_file(server.url, target)
    assert not target.exists()
    vars(server).update(change, byte_limit=None)
    download_file(server.url, target)
    assert target.read_bytes() == BODY and server.ranges == [None, "bytes=4999-"]


def test_fetch_command_prints_licence_terms(server, tmp_path):
    result = run_cli("fetch", "goodbooks-10k", "--address", server.url, "--out", tmp_path)
    assert "CC BY-SA" in result.stderr
    assert (tmp_path / "downloads/goodbooks-10k/ratings.csv").read_bytes() == BODY
    not_found_result = run_cli(
        "fetch", "ucsd-poetry", "--address", f"{server.url}/missing", "--out", tmp_path
    )
    assert (
        not_found_result.returncode == 1
        and "academic use" in not_found_result.stderr
        and "--address" in not_found_result.stderr
    )
