"""Reads a release's files, and compares today's with them."""

import csv
import json
from pathlib import Path

import pytest


def read(path):
    return json.loads(Path(path).read_text())


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def only(folder, pattern):
    (path,) = Path(folder).glob(pattern)
    return path


def files(folder):
    found = (path for path in Path(folder).rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in found}


def assert_kept(old, new, skip=(), where=""):
    """`new` has all that `old` has. It may have more keys, and round differently."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where} lacks {key}"
            if key not in skip:
                assert_kept(value, new[key], skip, f"{where}/{key}")
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for index, (before, after) in enumerate(zip(old, new, strict=True)):
            assert_kept(before, after, skip, f"{where}/{index}")
    elif isinstance(as_number(old), float):
        assert as_number(new) == pytest.approx(as_number(old), rel=1e-4, abs=1e-5), where
    else:
        assert new == old, where


def as_number(value):
    """CSV files, and the harness's logs of responses, hold numbers as text."""
    try:
        return float(value) if isinstance(value, str) and "." in value else value
    except ValueError:
        return value
