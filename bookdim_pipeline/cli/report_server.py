"""An HTTP server for report.html, because a page of Dagster's UI cannot link to a file URL."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any


@contextmanager
def serve_report(report_path: Path) -> Iterator[str]:
    """Serve `report`, and no other file, on a loopback port. Yield its URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # The Host check prevents DNS rebinding.
            if self.headers["Host"] != host or self.path != "/report.html":
                self.send_error(HTTPStatus.NOT_FOUND)
            elif not report_path.exists():
                self.send_error(HTTPStatus.NOT_FOUND, "There is no report until a run has finished")
            else:
                page = report_path.read_bytes()
                self.send_response(HTTPStatus.OK)
                self.send_header("Content-Type", "text/html; charset=utf-8")
                self.send_header("Content-Length", str(len(page)))
                self.send_header("Cache-Control", "no-store")
                self.end_headers()
                self.wfile.write(page)

        def log_message(self, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{host}/report.html"
        finally:
            server.shutdown()
