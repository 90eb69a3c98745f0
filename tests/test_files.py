import errno
import hashlib
import os

import pytest

from icl_tasks.errors import IclError
from icl_tasks.files import sha256_of, staged, write_atomically


def test_a_full_disk_is_the_cause_and_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_atomically(path := tmp_path / "new/file", "é")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(IclError, match="file: No space left on device") as raised:
        write_atomically(path, b"other")
    assert raised.value.__cause__.errno == errno.ENOSPC
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == "é".encode()


def test_a_folder_appears_whole_or_not_at_all(tmp_path):
    def write(fails):
        with staged(tmp_path / "model", RuntimeError) as part:
            part.mkdir()
            (part / "weights").write_text("all")
            assert not (tmp_path / "model").exists()
            if fails:
                raise RuntimeError("short write")

    with pytest.raises(IclError, match=r"Cannot write .*model: RuntimeError: short write"):
        write(fails=True)
    assert not list(tmp_path.iterdir())
    write(fails=False)
    assert (tmp_path / "model/weights").read_text() == "all"


def test_two_writers_of_one_path_do_not_mix(tmp_path):
    with staged(tmp_path / "file") as part:
        part.write_text("slow")
        write_atomically(tmp_path / "file", "quick")
    assert (tmp_path / "file").read_text() == "slow"


def test_files_hash_as_their_bytes_joined(tmp_path):
    (tmp_path / "a").write_bytes(b"one")
    (tmp_path / "b").write_bytes(b"two")
    assert sha256_of(tmp_path / "a", tmp_path / "b") == hashlib.sha256(b"onetwo").hexdigest()
    with pytest.raises(IclError, match=r"Cannot read .*missing"):
        sha256_of(tmp_path / "missing")
