"""Reads the files that datasets' authors released, where the Hub cannot supply the rows.

Each reader yields a split with the columns and label numbers that the Hub's copy has, if any.
"""

import csv
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from icl_tasks.data import hub
from icl_tasks.data.made_up import made_up
from icl_tasks.data.spec import ReleaseSource
from icl_tasks.data.table import Table, from_records
from icl_tasks.data.word_problems import word_problems

Rows = Iterator[dict[str, Any]]


@dataclass(frozen=True)
class Release:
    """One split of a source. The source names one of the methods below as its `reader`."""

    source: ReleaseSource
    split: str
    data_dir: Path | None

    def table(self) -> Table:
        """Reads the source's copy in `data_dir`, or else its URL."""
        with hub.explained(self.source, self.data_dir if self.source.offline else None):
            rows = getattr(self, self.source.reader)()
            return from_records(str(self.source), enumerate(rows, start=1))

    def _fetch(self, ending: str = "") -> bytes:
        if self.data_dir and self.source.offline:
            return hub.offline_copy(self.source.offline, self.data_dir).read_bytes()
        import datasets

        data = Path(datasets.DownloadManager().download(self.source.url + ending)).read_bytes()
        if self.source.sha256 not in (None, hashlib.sha256(data).hexdigest()):
            raise ValueError("the file does not have the expected SHA-256")
        return data

    def _fetch_split(self, ending: str, validation: str = "dev") -> bytes:
        return self._fetch(self.split.replace("validation", validation) + ending)

    def climate_fever(self) -> Rows:
        labels = ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"]
        for row in map(json.loads, _lines(self._fetch().decode())):
            yield {"claim": row["claim"], "claim_label": labels.index(row["claim_label"])}

    def codah(self) -> Rows:
        rows = csv.reader(_text(self._fetch_split(".tsv")), "excel-tab")
        for _, prompt, *options, answer in rows:
            yield {
                "question_propmt": prompt,
                "candidate_answers": options,
                "correct_answer_idx": int(answer),
            }

    def dream(self) -> Rows:
        for turns, questions, _ in json.loads(self._fetch_split(".json")):
            yield from ({"dialogue": turns, **question} for question in questions)

    def ethos(self) -> Rows:
        for row in csv.DictReader(_text(self._fetch()), delimiter=";"):
            text = row.pop("comment")
            yield {"text": text} | {name: int(float(score) >= 0.5) for name, score in row.items()}

    def financial_phrasebank(self) -> Rows:
        with zipfile.ZipFile(io.BytesIO(self._fetch())) as archive:
            text = archive.read("FinancialPhraseBank-v1.0/Sentences_AllAgree.txt").decode("latin-1")
        for line in _lines(text):
            sentence, _, label = line.rpartition("@")
            yield {"sentence": sentence, "label": ["negative", "neutral", "positive"].index(label)}

    def hate_speech18(self) -> Rows:
        labels, index = ["noHate", "hate", "idk/skip", "relation"], "annotations_metadata.csv"
        with zipfile.ZipFile(io.BytesIO(self._fetch())) as archive:
            (path,) = (name for name in archive.namelist() if name.endswith(index))
            root = path.removesuffix(index)
            for row in csv.DictReader(_text(archive.read(path))):
                text = archive.read(f"{root}all_files/{row['file_id']}.txt").decode()
                yield {"text": text, "label": labels.index(row["label"])}

    def made_up(self) -> Rows:
        yield from made_up(*self.split.split("."))

    def medical_questions_pairs(self) -> Rows:
        for _, first, second, label in csv.reader(_text(self._fetch())):
            yield {"question_1": first, "question_2": second, "label": int(label)}

    def poem_sentiment(self) -> Rows:
        for line in _lines(self._fetch_split(".tsv").decode()):
            _, verse, label = line.split("\t")
            yield {"verse_text": verse, "label": ["-1", "1", "0", "2"].index(label)}

    def sick(self) -> Rows:
        labels = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
        for padded in csv.DictReader(_text(self._fetch()), delimiter="\t", quoting=csv.QUOTE_NONE):
            row = {name: cell.strip() for name, cell in padded.items()}
            if row["SemEval_set"] == {"train": "TRAIN", "validation": "TRIAL"}[self.split]:
                yield row | {"label": labels.index(row["entailment_label"].upper())}

    def tweet_eval(self) -> Rows:
        files = (self._fetch_split(f"_{part}.txt", validation="val") for part in ("text", "labels"))
        texts, labels = (_lines(file.decode()) for file in files)
        for text, label in zip(texts, labels, strict=True):
            yield {"text": text.strip(), "label": int(label)}

    def word_pairs(self) -> Rows:
        yield from json.loads(self._fetch())

    def word_problems(self) -> Rows:
        yield from word_problems(self.split)


def _text(data: bytes) -> io.StringIO:
    return io.StringIO(data.decode("utf-8-sig"), newline="")


def _lines(text: str) -> list[str]:
    """Splits at line ends. `splitlines` would also break at control characters inside a text."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n")
