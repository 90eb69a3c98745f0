"""What one online run has fetched is there offline. The Hub is a server on this machine."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import datasets
import pytest
from huggingface_hub import constants

from icl_tasks.data.hub import UnreachableError, read_split
from icl_tasks.data.spec import HubSource

COMMIT = "c0ffee" * 6 + "abcd"
CARD = """---
dataset_info:
  features: [{name: text, dtype: string}]
  splits: [{name: train, num_examples: 9}, {name: test, num_examples: 9}]
---
"""


def parquet(text):
    datasets.Dataset.from_dict({"text": [text]}).to_parquet(file := io.BytesIO())
    return file.getvalue()


FILES = {
    "README.md": CARD.encode(),
    "multi/train/0000.parquet": parquet("first"),
    "multi/train/more/0001.parquet": parquet("second"),
    "binary/train/0000.parquet": parquet("unwanted"),
}


def digest(body):
    return hashlib.sha1(body).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        if "/resolve/" in path:
            body = FILES[path.partition(f"{COMMIT}/")[2]]
        elif "/tree/" in path:
            entries = ({"path": p, "size": len(b), "oid": digest(b)} for p, b in FILES.items())
            body = json.dumps([{"type": "file", **entry} for entry in entries]).encode()
        else:
            siblings = [{"rfilename": name} for name in FILES]
            body = json.dumps({"id": "some/rows", "sha": COMMIT, "siblings": siblings}).encode()
        self.send_response(200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", digest(body))
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def go_offline(monkeypatch, tmp_path):
    def set_offline(offline):
        for settings in (constants, datasets.config):
            monkeypatch.setattr(settings, "HF_HUB_OFFLINE", offline)

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", url)
        monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
        monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
        set_offline(False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda: set_offline(True)
        server.shutdown()


@pytest.mark.parametrize(
    ("files", "rows"),
    [
        ("multi/{split}/0000.parquet", ["first"]),
        ("multi/{split}/**/*.parquet", ["first", "second"]),
    ],
)
def test_data_files_are_read_offline_after_one_online_run(go_offline, files, rows, tmp_path):
    source = HubSource(hub="some/rows", revision="refs/convert/parquet", data_files=files)
    assert read_split(source, "train", None).columns == [rows]
    assert not list(tmp_path.rglob("binary"))
    go_offline()
    assert read_split(source, "train", None).columns == [rows]


def test_files_that_were_never_fetched_are_an_error_offline(go_offline):
    read_split(HubSource(hub="some/rows", data_files="multi/train/0000.parquet"), "train", None)
    go_offline()
    for files in ("binary/train/0000.parquet", "multi/train/**/*.parquet"):
        with pytest.raises(UnreachableError, match="some/rows"):
            read_split(HubSource(hub="some/rows", data_files=files), "train", None)
