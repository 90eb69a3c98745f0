"""Made-up data and models for `icl-eval search`, and a way to run it on them."""

import json
import math
import re
import shlex
import zlib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from lm_eval.api.model import LM
from typer.testing import CliRunner

from helpers.support import write_csv
from icl_tasks.cli.main import app
from icl_tasks.study.model import ModelSpec

LABELS = ("no", "yes")
FIXED = "--methods direct --wordings default --metadata icl_calibration=none"
HELD_OUT = 1000
"""The number of the first row of the evaluation set."""


def write_rows(pool=80, evaluation=40):
    """Writes pool.csv and test.csv. A text has its number, and is labelled by that."""
    for name, numbers in (("pool", range(pool)), ("test", range(HELD_OUT, HELD_OUT + evaluation))):
        rows = [(f"item {n}", LABELS[n % 2]) for n in numbers]
        write_csv(Path(f"{name}.csv"), [("text", "label"), *rows])


def luck(*parts):
    """A number between 0 and 1 that looks random."""
    return (zlib.crc32(str(zlib.crc32(repr(parts).encode()) ** 2).encode()) + 0.5) / 2**32


class MadeUp(LM):
    """Gives the right label the probability `chance(numbers of the rows shown, the query's)`."""

    def __init__(self, chance):
        super().__init__()
        self.chance, self.asked = chance, []

    def loglikelihood(self, requests):
        replies = []
        for request in requests:
            context, continuation = request.args
            *shown, query = map(int, re.findall(r"item (\d+)", context + continuation))
            self.asked.append((tuple(shown), query, context + continuation))
            right = self.chance(tuple(shown), query)
            is_right = continuation.strip() == LABELS[query % 2]
            tokens = request.request.continuation_tokens
            replies.append((tokens * math.log(right if is_right else 1 - right), False))
        return replies

    loglikelihood_rolling = generate_until = None


def command(words):
    return CliRunner().invoke(app, shlex.split(words), catch_exceptions=False).stdout


def search(monkeypatch, tiny, flags="", lm=None, data="pool.csv --metadata icl_eval_data=test.csv"):
    """Searches in the working directory, and gives what was printed and written."""
    if lm:
        monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
    model = "" if "--model_args" in flags else f"--model_args pretrained={tiny}"
    printed = command(f"search --datasets {data} {model} --output_path found {flags}")
    found = SimpleNamespace(printed=" ".join(printed.split()))
    if "--dry-run" not in flags:
        found.record = json.loads(Path("found/search.json").read_bytes())
        found.prompt = json.loads(Path("found/prompt.json").read_bytes())
        found.rows = pd.read_csv("found/influence.csv").set_index("row")
    return found
