"""Reads the files that datasets' authors released, where the Hub cannot supply the rows.

Each reader yields a split with the columns and label numbers that the Hub's copy has, if any.
"""

import csv
import hashlib
import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from icl_tasks.data import hub
from icl_tasks.data.spec import ReleaseSource
from icl_tasks.data.table import Table, from_records

Rows = Iterator[dict[str, Any]]
Fetch = Callable[[str], bytes]
"""Downloads the source's URL with the given ending."""


def read_release(source: ReleaseSource, split: str, data_dir: Path | None) -> Table:
    """Reads one split from the source's copy in `data_dir`, or else from its URL."""

    def fetch(ending: str) -> bytes:
        if data_dir and source.offline:
            return hub.offline_copy(source.offline, data_dir).read_bytes()
        import datasets

        data = Path(datasets.DownloadManager().download(source.url + ending)).read_bytes()
        if source.sha256 not in (None, hashlib.sha256(data).hexdigest()):
            raise ValueError("the file does not have the expected SHA-256")
        return data

    with hub.explained(source, data_dir if source.offline else None):
        return from_records(source.url, enumerate(READERS[source.reader](fetch, split), start=1))


def _climate_fever(fetch: Fetch, split: str) -> Rows:
    labels = ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"]
    for row in map(json.loads, _lines(fetch("").decode())):
        yield {"claim": row["claim"], "claim_label": labels.index(row["claim_label"])}


def _codah(fetch: Fetch, split: str) -> Rows:
    for _, prompt, *options, answer in csv.reader(_text(fetch(f"{_dev(split)}.tsv")), "excel-tab"):
        yield {
            "question_propmt": prompt,
            "candidate_answers": options,
            "correct_answer_idx": int(answer),
        }


def _dream(fetch: Fetch, split: str) -> Rows:
    for turns, questions, _ in json.loads(fetch(f"{_dev(split)}.json")):
        yield from ({"dialogue": turns, **question} for question in questions)


def _ethos(fetch: Fetch, split: str) -> Rows:
    for row in csv.DictReader(_text(fetch("")), delimiter=";"):
        text = row.pop("comment")
        yield {"text": text} | {name: int(float(score) >= 0.5) for name, score in row.items()}


def _financial_phrasebank(fetch: Fetch, split: str) -> Rows:
    with zipfile.ZipFile(io.BytesIO(fetch(""))) as archive:
        text = archive.read("FinancialPhraseBank-v1.0/Sentences_AllAgree.txt").decode("latin-1")
    for line in _lines(text):
        sentence, _, label = line.rpartition("@")
        yield {"sentence": sentence, "label": ["negative", "neutral", "positive"].index(label)}


def _hate_speech18(fetch: Fetch, split: str) -> Rows:
    labels, index = ["noHate", "hate", "idk/skip", "relation"], "annotations_metadata.csv"
    with zipfile.ZipFile(io.BytesIO(fetch(""))) as archive:
        (root,) = (name.removesuffix(index) for name in archive.namelist() if name.endswith(index))
        for row in csv.DictReader(_text(archive.read(root + index))):
            text = archive.read(f"{root}all_files/{row['file_id']}.txt").decode()
            yield {"text": text, "label": labels.index(row["label"])}


def _medical_questions_pairs(fetch: Fetch, split: str) -> Rows:
    for _, first, second, label in csv.reader(_text(fetch(""))):
        yield {"question_1": first, "question_2": second, "label": int(label)}


def _poem_sentiment(fetch: Fetch, split: str) -> Rows:
    for line in _lines(fetch(f"{_dev(split)}.tsv").decode()):
        _, verse, label = line.split("\t")
        yield {"verse_text": verse, "label": ["-1", "1", "0", "2"].index(label)}


def _sick(fetch: Fetch, split: str) -> Rows:
    labels = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    for padded in csv.DictReader(_text(fetch("")), delimiter="\t", quoting=csv.QUOTE_NONE):
        row = {name: cell.strip() for name, cell in padded.items()}
        if row["SemEval_set"] == {"train": "TRAIN", "validation": "TRIAL"}[split]:
            yield row | {"label": labels.index(row["entailment_label"].upper())}


def _tweet_eval(fetch: Fetch, split: str) -> Rows:
    name = "val" if split == "validation" else split
    texts, labels = (_lines(fetch(f"{name}_{part}.txt").decode()) for part in ("text", "labels"))
    for text, label in zip(texts, labels, strict=True):
        yield {"text": text.strip(), "label": int(label)}


def _word_pairs(fetch: Fetch, split: str) -> Rows:
    yield from json.loads(fetch(""))


READERS: Mapping[str, Callable[[Fetch, str], Rows]] = {
    "climate_fever": _climate_fever,
    "codah": _codah,
    "dream": _dream,
    "ethos": _ethos,
    "financial_phrasebank": _financial_phrasebank,
    "hate_speech18": _hate_speech18,
    "medical_questions_pairs": _medical_questions_pairs,
    "poem_sentiment": _poem_sentiment,
    "sick": _sick,
    "tweet_eval": _tweet_eval,
    "word_pairs": _word_pairs,
}


def _dev(split: str) -> str:
    return "dev" if split == "validation" else split


def _text(data: bytes) -> io.StringIO:
    return io.StringIO(data.decode("utf-8-sig"), newline="")


def _lines(text: str) -> list[str]:
    """Splits at line ends. `splitlines` would also break at control characters inside a text."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")
