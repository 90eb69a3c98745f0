import functools
import gc
import os
import random
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

from icl_tasks.errors import warn_once

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Renamed, so that pytest's workers inherit it and only the tests that ask for real data see it.
DATA_DIR = os.environ.setdefault("TESTS_DATA_DIR", os.environ.pop("ICL_DATA_DIR", ""))
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # else `datasets` reports even a local file's load
REFERENCE_DIR = os.environ.get("ICL_REFERENCE_DIR") or (DATA_DIR and f"{DATA_DIR}/../reference")


def pytest_make_parametrize_id(val, argname):
    """Names bytes by their argument. They are unreadable, and an archive's hold the time."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left with one of them at the end."""
    slowest = ("dual_reference", "reference", "registration", "processes", "hf_icl", "report")
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slowest)


def pytest_collection_finish():
    """The imports stay to the end, and the collector need not walk them again and again."""
    gc.freeze()


def _folder(path, variable, content):
    if not path or not Path(path).is_dir():
        pytest.skip(f"needs real data: set {variable} to the folder of {content}")
    return Path(path).resolve()


@pytest.fixture(scope="session")
def data_dir():
    return str(_folder(DATA_DIR, "ICL_DATA_DIR", "offline dataset copies"))


@pytest.fixture(scope="session")
def reference_dir(data_dir):
    return _folder(REFERENCE_DIR, "ICL_REFERENCE_DIR", "reference values")


@pytest.fixture
def tokenizer():
    """A new one for each test, since the harness adds a pad token to the tokenizer it is given."""
    from helpers.support import train_tokenizer

    return train_tokenizer()


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny GPT-2 with a window of 1,024 tokens."""
    from helpers.support import save, tiny_model, train_tokenizer

    return save(tmp_path_factory.mktemp("tiny"), tiny_model(), train_tokenizer())


@pytest.fixture
def run(tiny):
    """Runs tasks on the stand-in. Returns the harness's results and the stand-in."""
    from helpers.support import StandIn, evaluate

    def run(tasks="icl_gold_labels_sample", metadata=None, rule=None, **arguments):
        lm = StandIn(tiny, rule)
        limit = {} if "samples" in arguments else {"limit": 3}
        return evaluate(
            lm, tasks, {"pretrained": tiny, **(metadata or {})}, **limit | arguments
        ), lm

    return run


@pytest.fixture
def sorted_sst2(tmp_path):
    """A data folder with a made-up SST-2 whose negative rows all come first."""
    from helpers.support import write_sst2

    return write_sst2(tmp_path, [f"text {n} " for n in range(60)], [0] * 30 + [1] * 30)


@pytest.fixture(scope="session", autouse=True)
def _one_survey_of_the_machine():
    """The harness runs `pip list`, git and more after each evaluation, which takes a second."""
    from lm_eval import evaluator
    from lm_eval.loggers.utils import add_env_info, get_git_commit_hash

    @functools.cache
    def survey():
        add_env_info(found := {})
        return found

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "add_env_info", lambda results: results.update(survey()))
        patch.setattr(evaluator, "get_git_commit_hash", functools.cache(get_git_commit_hash))
        yield


@pytest.fixture(autouse=True)
def _warnings_come_anew():
    """A warning about data is given once a process, and each test should see its own."""
    warn_once.cache_clear()


@pytest.fixture(autouse=True)
def _seeded():
    """What a test draws from a global generator is the same whichever tests ran before it."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def clock(monkeypatch):
    """Stops the time that progress bars see. A test moves `clock.now`, in seconds."""
    clock = SimpleNamespace(now=0.0)
    for name in ("icl_tasks.progress.monotonic", "tqdm.std.time"):
        monkeypatch.setattr(name, lambda: clock.now)
    return clock


@pytest.fixture
def tokenised(monkeypatch):
    """The length of each piece of text that is tokenised from now on."""
    from icl_tasks.harness.piecewise import Piecewise

    lengths, encode = [], Piecewise._encode_inner
    monkeypatch.setattr(
        Piecewise, "_encode_inner", lambda own, text: lengths.append(len(text)) or encode(own, text)
    )
    return lengths
