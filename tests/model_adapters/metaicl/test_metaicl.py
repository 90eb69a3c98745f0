"""The metaicl back end, on tiny state dicts in the 2021 form and a server on this machine."""

import hashlib
import io
import pickle
import re
import shutil
from argparse import Namespace

import pytest
import torch
from huggingface_hub import constants
from lm_eval import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import icl_tasks
from helpers import ROOT
from helpers.file_server import serve
from helpers.support import as_requests, save, tiny_model
from icl_tasks.data.spec import dataset_specs
from icl_tasks.errors import IclError
from icl_tasks.harness import metaicl
from icl_tasks.harness.catalogue import TaskId
from icl_tasks.harness.metaicl import Checkpoint, parse_checkpoint
from model_adapters.metaicl import MetaIclLM

PAIRS = [("A fine film.\n", "good"), ("A fine film.\n", "very bad"), ("good\n", "A dull film.")]
SST2 = "icl_gold_labels_sst2"
BIAS = "transformer.h.0.attn.c_attn.bias"


@pytest.fixture(scope="module")
def trained():
    model = tiny_model(seed=1)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)  # biases too, so that a lost one shows
    return model


@pytest.fixture
def state(trained):
    state = {name: weight.clone() for name, weight in trained.state_dict().items()}
    for layer in range(2):
        state[f"transformer.h.{layer}.attn.bias"] = torch.ones(1, 1, 64, 64).tril().byte()
        state[f"transformer.h.{layer}.attn.masked_bias"] = torch.tensor(-1e4)
    return state


@pytest.fixture(scope="module")
def base(tiny, tmp_path_factory):
    """A base model without weights."""
    folder = tmp_path_factory.mktemp("base") / "gpt2"
    return str(shutil.copytree(tiny, folder, ignore=shutil.ignore_patterns("*.safetensors")))


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path, state, base):
    monkeypatch.setattr(metaicl, "BASE_MODEL", base)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    for server in serve(monkeypatch, saved(state)):
        monkeypatch.setenv("ICL_METAICL_URL", server.url)
        yield server


@pytest.fixture
def load(tmp_path):
    def load(content, **arguments):
        (tmp_path / "mine.pt").write_bytes(content)
        return MetaIclLM(checkpoint=tmp_path / "mine.pt", device="cpu", **arguments)

    return load


def saved(content, zipped=True):
    file = io.BytesIO()
    torch.save(content, file, _use_new_zipfile_serialization=zipped)
    return file.getvalue()


def scores(lm):
    return [score for score, _ in lm.loglikelihood(as_requests(PAIRS))]


def warnings(caplog):
    ours = (record.getMessage() for record in caplog.records if record.name == "icl_tasks")
    return [message for message in ours if "checkpoint" in message]


@pytest.mark.parametrize(("zipped", "prefix"), [(True, ""), (False, ""), (True, "module.")])
def test_scores_are_those_of_hf(load, state, trained, tokenizer, tmp_path, zipped, prefix):
    stock = HFLM(save(tmp_path / "stock", trained, tokenizer), device="cpu")
    lm = load(saved({prefix + name: weight for name, weight in state.items()}, zipped))
    assert scores(lm) == pytest.approx(scores(stock), abs=1e-4)
    torch.testing.assert_close(lm.model.state_dict(), stock.model.state_dict(), rtol=0, atol=0)
    assert not lm.model.training


def test_a_tied_head_may_be_left_out(load, state):
    whole = scores(load(saved(state)))
    del state["lm_head.weight"]
    assert scores(load(saved(state))) == whole


def test_an_untied_base_model_keeps_its_head(load, state, tokenizer, tmp_path):
    untied = save(tmp_path / "untied", tiny_model(tie_word_embeddings=False), tokenizer)
    state["lm_head.weight"] += 1
    lm = load(saved(state), pretrained=untied)
    assert torch.equal(lm.model.lm_head.weight, state["lm_head.weight"])


def test_the_dtype_is_the_base_models_unless_given(load, state):
    half = saved({name: weight.half() for name, weight in state.items()})
    assert load(half).model.dtype == torch.float32
    lm = load(half, dtype="bfloat16", attn_implementation="eager")
    assert (lm.model.dtype, lm.model.config._attn_implementation) == (torch.bfloat16, "eager")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({BIAS: None}, f"missing: {BIAS}"),
        ({"extra": torch.ones(1)}, "unexpected: extra"),
        ({BIAS: torch.ones(5)}, rf"misshapen: {BIAS} is \[5\] for \[96\]"),
        ({"lm_head.weight": torch.ones(1000, 32)}, "lm_head.weight differs"),
        ({BIAS: torch.full([96], torch.nan)}, "not finite"),
        ({BIAS: torch.ones(96, dtype=torch.int8)}, "floating-point"),
        ({"epoch": 3}, "not weights: epoch"),
        ({"arguments": Namespace()}, "other than tensors"),
    ],
)
def test_weights_that_do_not_fit(load, state, change, message):
    with pytest.raises(IclError, match=message):
        load(saved({name: v for name, v in (state | change).items() if v is not None}))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("cut", [2, 20, 700, 50_000, -1])
def test_a_cut_off_file(load, state, zipped, cut):
    with pytest.raises(IclError, match="damaged"):
        load(saved(state, zipped)[:cut])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\n<!DOCTYPE html><html>", "HTML"),
        (b"", "is empty"),
        (b"version https://git-lfs", "begins with"),
        (saved([1]), "holds a list"),
        (saved({}), "missing"),
        (pickle.dumps(Namespace(), protocol=2), "other than tensors"),
    ],
    ids=["html", "empty", "text", "list", "no weights", "pickle"],
)
def test_a_file_that_is_no_checkpoint(load, content, message):
    with pytest.raises(IclError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoint": None}, "needs a checkpoint"),
        ({"checkpoint": "channel_metaicl"}, "Did you mean channel-metaicl"),
        ({"checkpoint": "nowhere.pt"}, "nowhere.pt cannot be read"),
        ({"setting": "hr-to-lr"}, r"Did you mean hr_to_lr\?"),
        ({"checkpoint": "a.pt", "method": "channel"}, "no MetaICL method"),
        ({"method": "channel-metaicl"}, "contradicts"),
        ({"checkpoint": "metaicl/qa_to_qa/model.pt", "setting": "hr_to_lr"}, "contradicts"),
        ({"pretrained": torch.nn.Linear(1, 1)}, "use hf-icl"),
        ({"delta": "other"}, "Leave out delta"),
        ({"icl_seeds": 1}, "--metadata"),
    ],
)
def test_bad_arguments_download_nothing(server, arguments, message):
    with pytest.raises(IclError, match=message):
        MetaIclLM(**{"checkpoint": "metaicl", "device": "cpu"} | arguments)
    assert not server.seen


def test_a_file_that_is_damaged_in_the_middle(load, state):
    content = saved(state)
    middle = content.index(state["transformer.wpe.weight"].numpy().tobytes()) + 64
    with pytest.raises(IclError, match="wrong checksum"):
        load(content[:middle] + bytes(64) + content[middle + 64 :])


def test_a_base_model_of_another_kind(tokenizer, tmp_path):
    with pytest.raises(IclError, match="are GPT-2"):
        MetaIclLM(save(tmp_path / "llama", tiny_model("llama"), tokenizer), checkpoint="metaicl")


def test_a_published_name_is_downloaded_once_for_each_source(server, monkeypatch):
    for base in (server.url, f"{server.url}/", f"{server.url}/mirror"):
        monkeypatch.setenv("ICL_METAICL_URL", base)
        MetaIclLM(checkpoint="channel-metaicl", setting="qa_to_qa", device="cpu")
    file = "channel-metaicl/qa_to_qa/model.pt"
    assert [path for path, _ in server.seen] == [f"/{file}", f"/mirror/{file}"]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"body": b"<html>Sign in</html>"}, "HTML"),
        ({"cut": 9000, "headers": {"Content-Length": None}}, "cut off"),
    ],
)
def test_a_bad_body_that_the_headers_hide_is_not_cached(server, tmp_path, how, message):
    server.script = [how]
    with pytest.raises(IclError, match=f"{message}.*checkpoint=FOLDER"):
        MetaIclLM(checkpoint="metaicl", device="cpu")
    assert not list(tmp_path.rglob("model.pt"))
    MetaIclLM(checkpoint="metaicl", device="cpu")


@pytest.mark.parametrize(
    ("arguments", "method", "setting"),
    [
        (["multitask-zero"], "multitask-zero", "hr_to_lr"),
        (["x/channel-metaicl/qa_to_qa/model.pt"], "channel-metaicl", "qa_to_qa"),
        (["metaicl/hr_to_lr/model-3000.pt"], None, None),
        (["a.pt", "metaicl"], "metaicl", None),
        (["a.pt", None, "qa_to_qa"], None, "qa_to_qa"),
    ],
)
def test_what_a_name_says(arguments, method, setting):
    assert parse_checkpoint(*arguments) == Checkpoint(arguments[0], method, setting)


@pytest.mark.parametrize(
    ("setting", "dataset", "overlap", "datasets"),
    [
        ("hr_to_lr", "sst2", True, ["sst2"]),
        ("hr_to_lr", "mr", True, ["sst2"]),
        ("class_to_class", "sst5", True, ["mr", "sst2"]),
        ("non_nli_to_nli", "medical_questions_pairs_min2022", True, ["medical_questions_pairs"]),
        ("non_class_to_class", "quartz_with_knowledge", True, ["quartz_no_knowledge"]),
        ("hr_to_lr_noinst", "sst2", False, []),
        ("hr_to_lr", "custom", None, None),
        (None, "sst2", None, None),
    ],
)
def test_training_overlap(setting, dataset, overlap, datasets):
    record = Checkpoint("a.pt", None, setting).record(TaskId("gold_labels", dataset, "direct"))
    assert record["metaicl_training_overlap"] is overlap
    assert record["metaicl_overlapping_datasets"] == datasets
    assert record["metaicl_scoring_matches"] is None


def test_the_table_names_our_datasets_and_is_the_documented_one():
    assert set().union(*metaicl.TRAINED_ON.values(), *metaicl.SHARED_TEXT) <= set(dataset_specs())
    page = (ROOT / "docs/reference/models.md").read_text()
    rows = dict(re.findall(r"^\| `(\w+_to_\w+)` \| (.*) \|$", page, re.MULTILINE))
    assert {name: tuple(row.split()) for name, row in rows.items()} == metaicl.TRAINED_ON


@pytest.mark.parametrize(
    "metadata",
    [{}, {"checkpoint": "step-100"}, {"checkpoint": "a.pt", "model": "served"}],
)
def test_other_back_ends_get_no_base_model(metadata):
    assert metaicl.with_base_model(metadata) == metadata


def test_a_run_by_name(server, base, sorted_sst2, caplog):
    tasks = [SST2, "icl_gold_labels_sample_channel"]
    metadata = {"checkpoint": "channel-metaicl", "icl_data_dir": sorted_sst2, "icl_seeds": 1}
    results = simple_evaluate(
        model="metaicl",
        model_args="checkpoint=channel-metaicl",
        device="cpu",
        tasks=tasks,
        task_manager=TaskManager(include_defaults=False, metadata=metadata),
        num_fewshot=2,
        limit=2,
    )
    scoring, overlap = warnings(caplog)
    assert f"The task for it is {SST2}_channel." in scoring
    assert "(hr_to_lr) was trained on sst2." in overlap
    records = [results["configs"][task]["metadata"] for task in tasks]
    assert [r["metaicl_training_overlap"] for r in records] == [True, False]
    assert [r["metaicl_scoring_matches"] for r in records] == [False, True]
    assert (records[0]["tokenizer"], records[0]["icl_max_length"]) == (base, 1024)
    assert results["config"]["metaicl_setting"] == "hr_to_lr"
    assert results["config"]["metaicl_sha256"] == hashlib.sha256(server.body).hexdigest()


@pytest.mark.parametrize(
    ("arguments", "overlap", "expected"),
    [
        ({}, None, ["Nothing says", "icl_separator=space"]),
        (
            {"method": "metaicl", "setting": "hr_to_lr"},
            True,
            [f"is {SST2}.", "not a held-out", "icl_separator=space"],
        ),
    ],
)
def test_a_run_on_an_object(load, state, sorted_sst2, caplog, arguments, overlap, expected):
    lm, task = load(saved(state), **arguments), f"{SST2}_channel"
    settings = {"icl_data_dir": sorted_sst2, "icl_separator": "space"}
    raw = icl_tasks.evaluate(lm, task, limit=1, num_fewshot=1, **settings).raw
    assert raw["configs"][task]["metadata"]["metaicl_training_overlap"] is overlap
    assert all(part in said for part, said in zip(expected, warnings(caplog), strict=True))


def test_the_model_warns_where_the_task_is_not_told(base, sorted_sst2, caplog):
    metadata = {"tokenizer": base, "icl_data_dir": sorted_sst2}
    results = simple_evaluate(
        model=MetaIclLM(checkpoint="metaicl", device="cpu"),
        tasks=[SST2],
        task_manager=TaskManager(include_defaults=False, metadata=metadata),
        num_fewshot=1,
        limit=1,
    )
    (warning,) = warnings(caplog)
    assert "not a held-out" in warning
    assert "sst2" in results["config"]["metaicl_trained_on"]
