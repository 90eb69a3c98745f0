"""Where rows come from, and what happens when they cannot. The Hub here is a stand-in."""

import shutil
from pathlib import Path

import datasets
import huggingface_hub
import pyarrow.parquet
import pytest

from helpers.support import load_task, write_sst2
from icl_tasks.data import corpus, dataset, hub
from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import HubSource, dataset_specs
from icl_tasks.errors import IclError

SPECS = dataset_specs()
SST2 = SPECS["sst2"]
CONVERTED = "refs/convert/parquet"


class Hub:
    """Answers with `serve(repository, split, revision)`, and keeps the questions."""

    def __init__(self):
        self.asked = []

    def serve(self, repository, split, revision):
        lines = [f" Line {n} of {split} . \n" for n in range(20)]
        return datasets.Dataset.from_dict({"sentence": lines, "text": lines, "label": [0, 1] * 10})

    def load(self, repository, config, *, split, revision, data_files):
        self.asked.append(tuple(filter(None, (repository, config, split, revision, data_files))))
        return self.serve(repository, split, revision)

    def download(self, url):
        self.asked.append(url)
        raise ConnectionError("no route")


@pytest.fixture
def online(monkeypatch):
    def forget():
        for cached in (dataset._in_wording, dataset._best_source, corpus._load):
            cached.cache_clear()

    stand_in = Hub()
    monkeypatch.setattr(datasets, "load_dataset", stand_in.load)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repository, **_: repository)
    monkeypatch.setattr(datasets.DownloadManager, "download", stand_in.download)
    forget()
    yield stand_in
    forget()


def unreachable(*_):
    raise ConnectionError("no route")


def test_what_is_asked_of_the_hub(run, online):
    _, lm = run(["icl_ood_inputs_sst2", "icl_gold_labels_sst2"])
    assert online.asked == [
        ("nyu-mll/glue", "sst2", "train"),
        ("nyu-mll/glue", "sst2", "validation"),
        ("Salesforce/wikitext", "wikitext-2-raw-v1", "validation"),
        ("Salesforce/wikitext", "wikitext-2-raw-v1", "test"),
    ]
    assert lm.pairs[-1][0].startswith("sentence: ")


@pytest.mark.parametrize(
    ("name", "first", "last"),
    [
        (
            "ethos_race",
            ("iamollas/ethos", "train", CONVERTED, {"train": "multilabel/train/0000.parquet"}),
            "Ethos_Dataset_Multi_Label.csv",
        ),
        (
            "arc_easy",
            ("allenai/ai2_arc", "ARC-Easy", "train", "210d026faf99"),
            "ARC-Easy/train/0000.parquet",
        ),
        ("dream", ("dataset-org/dream", "train", CONVERTED), "data/train.json"),
        ("sick", ("RobZamp/sick", "train", CONVERTED), "SICK.txt"),
        ("hate_speech18", ("tasksource/hate_speech18", "train"), ".zip"),
    ],
)
def test_first_choices_and_fallbacks(online, name, first, last):
    online.serve = unreachable
    with pytest.raises(IclError):
        load_dataset(SPECS[name], None)
    assert online.asked[0] == first
    assert last in str(online.asked[-1])


@pytest.mark.parametrize(
    "name", [name for name, spec in SPECS.items() if getattr(spec.source, "offline", None)]
)
def test_with_no_source_left_the_error_names_the_ways_out(online, name):
    online.serve = unreachable
    repository = SPECS[name].source.offline
    with pytest.raises(IclError, match=rf"no route.*ICL_DATA_DIR.*{repository}.*`sample`"):
        load_dataset(SPECS[name], None)
    assert len(online.asked) == 1 + len(SPECS[name].fallbacks)


def test_a_source_with_other_rows_gives_way_to_one_with_the_published_rows(
    data_dir, online, caplog
):
    def serve(_, split, revision):
        (file,) = Path(data_dir, "allenai/quartz").rglob(f"{split}-*")
        rows = datasets.Dataset(pyarrow.parquet.read_table(file))
        return rows if revision == CONVERTED else rows.shuffle(seed=0)

    online.serve = serve
    record = load_dataset(SPECS["quartz_no_knowledge"], None).record
    assert record["data_as_published"] is True
    assert CONVERTED in record["dataset_source"]
    assert "not comparable" not in caplog.text


def test_other_rows_get_one_warning_and_are_recorded(run, sorted_sst2, caplog):
    names = ["icl_gold_labels_sst2", "icl_manual_gold_labels_sst2"]
    results, _ = run(names, {"icl_data_dir": sorted_sst2})
    assert caplog.text.count("not comparable with the paper's") == 1
    assert "60 examples, not 67,349" in caplog.text
    for name in names:
        assert results["configs"][name]["metadata"]["data_as_published"] is False


def test_one_changed_label_is_noticed(data_dir, tmp_path, caplog):
    spec = SPECS["cb"]
    shutil.copytree(
        Path(data_dir, spec.source.hub), tmp_path / spec.source.hub, copy_function=shutil.copyfile
    )
    (file,) = tmp_path.rglob("cb/train*")
    rows = datasets.Dataset.from_parquet(str(file)).to_dict()
    rows["label"][7] = (rows["label"][7] + 1) % 3
    datasets.Dataset.from_dict(rows).to_parquet(file)
    assert load_dataset(spec, tmp_path).record["data_as_published"] is False
    assert "the pool split has other text, labels or order" in caplog.text


def test_rows_that_can_only_be_counted_are_not_called_published(online):
    rows = datasets.Dataset.from_dict({"text": ["a"] * 25_000, "label": [0, 1] * 12_500})
    online.serve = lambda *_: rows
    assert load_dataset(SPECS["imdb"], None).record["data_as_published"] is None


def test_data_files_are_a_form_that_the_library_takes(tmp_path):
    (tmp_path / "multilabel/train").mkdir(parents=True)
    datasets.Dataset.from_dict({"text": ["a"]}).to_parquet(
        tmp_path / "multilabel/train/0000.parquet"
    )
    source = HubSource(hub=str(tmp_path), data_files="multilabel/{split}/0000.parquet")
    assert hub.read_split(source, "train", None).columns == [["a"]]


def test_sample_asks_the_hub_for_nothing(run, online):
    run("icl_ood_inputs_sample")
    assert online.asked == []


def test_a_data_dir_without_the_dataset_does_not_fall_back_on_the_hub(online, tmp_path):
    with pytest.raises(IclError, match=rf"{tmp_path}.*ICL_DATA_DIR.*`sample`"):
        load_dataset(SPECS["sick"], tmp_path)
    assert online.asked == []


def test_the_setting_wins_over_the_environment(tiny, sorted_sst2, monkeypatch):
    monkeypatch.setenv("ICL_DATA_DIR", sorted_sst2)
    assert len(load_task("icl_gold_labels_sst2", pretrained=tiny).eval_docs) == 60
    with pytest.raises(IclError, match="/elsewhere"):
        load_task("icl_gold_labels_sst2", pretrained=tiny, icl_data_dir="/elsewhere").test_docs()


def test_a_replaced_copy_is_read_afresh(tmp_path):
    found = []
    for word in ("old", "new"):
        write_sst2(tmp_path, [word], [0])
        found.append(load_dataset(SST2, tmp_path))
    assert [each.pool[0].input for each in found] == ["sentence: old", "sentence: new"]
    assert found[0].record["pool_sha256"] != found[1].record["pool_sha256"]


@pytest.mark.parametrize(
    ("sentences", "labels", "message"),
    [(["a", "b"], [0, -1], "row 2, .* label '-1'"), (["a", None], [0, 1], "row 2, .*'sentence'")],
)
def test_damaged_rows(tmp_path, sentences, labels, message):
    write_sst2(tmp_path, sentences, labels)
    with pytest.raises(IclError, match=message):
        load_dataset(SST2, tmp_path)


def test_a_cut_off_file(tmp_path, sorted_sst2):
    (file,) = tmp_path.rglob("train*")
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(IclError, match=r"Could not read nyu-mll/glue sst2 .* Replace that copy"):
        load_dataset(SST2, tmp_path)
