from functools import partial

import pytest

from helpers import searches


@pytest.fixture
def search(monkeypatch, tiny, tmp_path):
    monkeypatch.chdir(tmp_path)
    searches.write_rows()
    return partial(searches.search, monkeypatch, tiny)
