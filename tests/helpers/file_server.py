"""A server on this machine that serves one file, and misbehaves on request."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from huggingface_hub import constants, file_download

CHUNK = 2**16


class Handler(BaseHTTPRequestHandler):
    """Each request takes the next entry of the server's `script`, and then its `always`."""

    def do_GET(self):
        server = self.server
        how = server.script.pop(0) if server.script else server.always
        server.seen.append((self.path, self.headers["Range"]))
        body, status = how.get("body", server.body), how.get("status", 200)
        headers, body = {}, body if status == 200 else b"No such luck"
        if self.headers["Range"] and status == 200 and how.get("ranges", True):
            start = int(self.headers["Range"][6:-1])
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            body, status = body[start:], 206
        self.send_response(status)
        for key, value in (
            headers | {"Content-Length": len(body)} | how.get("headers", {})
        ).items():
            if value is not None:
                self.send_header(key, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: how.get("cut")])

    def log_message(self, *_):
        pass


def serve(monkeypatch, body):
    monkeypatch.setattr(file_download, "time", SimpleNamespace(sleep=id))
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", CHUNK)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.script, server.always, server.seen = body, [], {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
