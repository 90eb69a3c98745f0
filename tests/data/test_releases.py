"""The fallback readers, on files that are rebuilt from the offline copy in the authors' formats."""

import csv
import functools
import http.server
import io
import itertools
import json
import shutil
import threading
import zipfile
from pathlib import Path

import datasets
import pyarrow.parquet
import pytest

from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.releases import Release
from icl_tasks.data.spec import ReleaseSource, dataset_specs
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import suites


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return data.getvalue()


def by_split(write, suffix):
    return lambda rows: {
        f"train{suffix}": write(rows("train")),
        f"dev{suffix}": write(rows("validation")),
    }


def climate_fever(rows):
    names = ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"]
    return {
        "": lines(json.dumps(r | {"claim_label": names[r["claim_label"]]}) for r in rows("test"))
    }


def codah(rows):
    cells = (
        ["o", r["question_propmt"], *r["candidate_answers"], r["correct_answer_idx"]] for r in rows
    )
    return table(cells, delimiter="\t")


def dream(rows):
    dialogues = itertools.groupby(rows, lambda row: (row["dialogue"], row["dialogue_id"]))
    keys = ("question", "choice", "answer")
    return json.dumps(
        [[turns, [{k: r[k] for k in keys} for r in own], id] for (turns, id), own in dialogues]
    )


def ethos(rows):
    scores = ([r["text"], 0.5 if r["race"] else 0.49] for r in rows("train"))
    return {"": table([["comment", "race"], *scores], delimiter=";")}


def financial_phrasebank(rows):
    names = ["negative", "neutral", "positive"]
    text = "".join(f"{r['sentence']}@{names[r['label']]}\r\n" for r in rows("train"))
    return {"": zipped({"FinancialPhraseBank-v1.0/Sentences_AllAgree.txt": text.encode("latin-1")})}


def hate_speech18(rows):
    names, posts = ["noHate", "hate", "idk/skip", "relation"], list(enumerate(rows("train")))
    index = table([["file_id", "label"], *([n, names[r["label"]]] for n, r in posts)])
    texts = {f"root/all_files/{n}.txt": r["text"] for n, r in posts}
    return {"": zipped(texts | {"root/annotations_metadata.csv": index})}


def poem_sentiment(rows):
    return lines(f"{r['id']}\t{r['verse_text']}\t{[-1, 1, 0, 2][r['label']]}" for r in rows)


def sick(rows):
    names = ["ENTAILMENT", "NEUTRAL", "CONTRADICTION"]
    body = (
        f"{r['sentence_A']} \t {r['sentence_B']}\t{names[r['label']]}\t{part}"
        for split, part in (("test", "TEST"), ("train", "TRAIN"), ("validation", "TRIAL"))
        for r in rows(split)
    )
    return {"": lines(["sentence_A\tsentence_B\tentailment_label\tSemEval_set", *body])}


def tweet_eval(rows):
    return {
        f"{name}_{part}.txt": lines(f"{r[column]} " for r in rows(split))
        for split, name in (("train", "train"), ("validation", "val"))
        for part, column in (("text", "text"), ("labels", "label"))
    }


WRITERS = {
    "climate_fever": climate_fever,
    "codah": by_split(codah, ".tsv"),
    "dream": by_split(dream, ".json"),
    "ethos_race": ethos,
    "financial_phrasebank": financial_phrasebank,
    "hate_speech18": hate_speech18,
    "medical_questions_pairs": lambda rows: {"": table(r.values() for r in rows("train"))},
    "poem_sentiment": by_split(poem_sentiment, ".tsv"),
    "sick": sick,
    "tweet_hate": tweet_eval,
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `tmp_path` on this machine, and yields its URL."""
    monkeypatch.setattr(datasets.config, "DOWNLOADED_DATASETS_PATH", tmp_path / "downloads")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def only_from(spec, url, sha256=None):
    source = ReleaseSource(reader=spec.fallbacks[-1].reader, url=url, sha256=sha256)
    return spec.model_copy(update={"first_choice": source, "fallbacks": ()})


@pytest.mark.parametrize("name", WRITERS)
def test_a_release_gives_the_published_rows(name, data_dir, server, tmp_path):
    spec = dataset_specs()[name]

    def rows(split):
        (file,) = Path(data_dir, spec.source.hub, spec.source.config or "default").glob(
            f"{split}-*"
        )
        return pyarrow.parquet.read_table(file).to_pylist()

    for ending, content in WRITERS[name](rows).items():
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / f"{name}-{ending}").write_bytes(data)
    assert load_dataset(only_from(spec, f"{server}/{name}-"), None).record["data_as_published"]


def test_every_reader_is_used_and_tested():
    sources = [s for spec in dataset_specs().values() for s in (spec.source, *spec.fallbacks)]
    used = {source.reader for source in sources if isinstance(source, ReleaseSource)}
    tested = {"word_pairs", *(dataset_specs()[name].fallbacks[-1].reader for name in WRITERS)}
    readers = {name for name in vars(Release) if not name.startswith("_")} - {"table"}
    assert used == readers == tested | {"word_problems", "made_up"}  # which generate their rows


@pytest.mark.parametrize("name", suites()["word_tasks"])
def test_a_word_task_downloads_the_authors_file(name, data_dir, server, tmp_path):
    spec = dataset_specs()[name]
    file = Path(shutil.copy(Path(data_dir, spec.source.offline), tmp_path)).name
    assert spec.source.url.endswith(f"/dataset_files/abstractive/{file}")
    source = spec.source.model_copy(update={"url": f"{server}/{file}"})
    dataset = load_dataset(spec.model_copy(update={"source": source}), None)
    assert dataset.record["data_as_published"]


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no copy of .*antonym.json"), ("[{", "Replace that copy")]
)
def test_a_missing_or_damaged_copy_of_a_word_task(tmp_path, content, message):
    spec = dataset_specs()["antonym"]
    if content:
        (tmp_path / spec.source.offline).parent.mkdir(parents=True)
        (tmp_path / spec.source.offline).write_text(content)
    with pytest.raises(IclError, match=message):
        load_dataset(spec, tmp_path)


def test_a_file_with_another_hash_is_refused(server, tmp_path):
    (tmp_path / "SICK.txt").write_text("<html>Not found</html>")
    with pytest.raises(IclError, match="expected SHA-256"):
        load_dataset(only_from(dataset_specs()["sick"], f"{server}/SICK.txt", "0" * 64), None)
