"""Downloads, from a server on this machine that misbehaves on request."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

from helpers.file_server import CHUNK, serve
from icl_tasks.errors import IclError
from model_adapters.metaicl.checkpoint import download

BODY = random.Random(0).randbytes(5 * CHUNK + 7)


@pytest.fixture
def server(monkeypatch):
    yield from serve(monkeypatch, BODY)


@pytest.fixture
def target(tmp_path):
    return tmp_path / "cache/model.pt"


@pytest.fixture
def get(server, target):
    return lambda check=id: download(f"{server.url}/model.pt", target, check).read_bytes()


def starts(server):
    return [int(asked[6:-1]) // CHUNK if asked else 0 for _, asked in server.seen]


def left(target):
    return {path.name for path in target.parent.iterdir() if path.suffix != ".lock"}


def test_a_file_is_fetched_once_with_a_progress_bar(server, get, target, capsys):
    assert get(lambda _: target.exists() and pytest.fail("cached before the check")) == BODY
    assert get() == BODY
    assert (len(server.seen), left(target)) == (1, {"model.pt"})
    assert "100%" in capsys.readouterr().err


def test_dropped_connections_resume_for_as_long_as_they_gain(server, get):
    server.always = {"cut": CHUNK}
    assert get() == BODY
    assert starts(server) == [0, 1, 2, 3, 4, 5]


def test_a_server_without_ranges_is_read_from_the_start(server, get):
    server.script, server.always = [{"cut": 2 * CHUNK}], {"ranges": False}
    assert get() == BODY


def test_what_a_killed_run_left_is_not_continued(get, target):
    target.parent.mkdir()
    target.with_suffix(".pt.part").write_bytes(b"of an older file")
    assert get() == BODY


@pytest.mark.parametrize(
    ("how", "message"),
    [({"status": 404}, "404"), ({"status": 503}, "503"), ({"cut": 9}, "peer closed")],
)
def test_a_failure_caches_nothing_and_the_next_run_succeeds(server, get, target, how, message):
    server.always = how
    with pytest.raises(IclError, match=f"could not be downloaded.*{message}"):
        get()
    assert not left(target)
    server.always = {}
    assert get() == BODY


def test_a_file_that_fails_the_check_is_discarded(get, target):
    def refuse(path):
        raise IclError(f"{path} is bad. Delete it.")

    with pytest.raises(IclError, match="was cached: the download is bad"):
        get(refuse)
    assert not left(target)


def test_offline_uses_only_the_cache(server, get, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(IclError, match="HF_HUB_OFFLINE"):
        get()
    assert not server.seen
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    get()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert get() == BODY


def test_several_callers_share_one_download(server, get):
    with ThreadPoolExecutor(3) as pool:
        bodies = list(pool.map(get, [lambda _: threading.Event().wait(0.2)] * 3))
    assert (bodies, len(server.seen)) == ([BODY] * 3, 1)


def test_a_cache_that_cannot_be_written(get, target):
    target.parent.write_text("a file in the folder's place")
    with pytest.raises(IclError, match="HF_ASSETS_CACHE"):
        get()
