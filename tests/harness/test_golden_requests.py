"""Each method's requests, record, scores, logged samples, `show` and refusals stay as they are.

Stored results are found by their requests and record, so a change here makes users compute again.
After a change that is meant, write the file anew with `UPDATE_GOLDEN=1`, and read its diff.
"""

import hashlib
import json
import os
import zlib
from pathlib import Path

import pytest
from lm_eval.api.model import LM
from lm_eval.evaluator import evaluate
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GPT2Config, PreTrainedTokenizerFast
from typer.testing import CliRunner

from helpers.support import write_csv
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from icl_tasks.harness.catalogue import group_configs, task_configs
from icl_tasks.harness.task import IclTask
from icl_tasks.study.jobs import Overrides, jobs_of
from icl_tasks.study.presets import Preset

GOLDEN = Path(__file__).with_name("golden_requests.json")

CHOICE, FREE = {"icl_data": "sums.jsonl"}, {"icl_data": "words.csv", "icl_answers": "free"}
REPEATS = {"icl_data": "repeats.csv", "icl_eval_data": "repeats.csv"}
CHAT = {"apply_chat_template": True, "fewshot_as_multiturn": True}
VARIANTS = [
    *("no_demos", "gold_labels", "random_labels", "correct50", "manual_random_labels"),
    *("ood_inputs", "random_words", "no_labels", "no_inputs", "prior_labels"),
    *("permuted_labels", "abstract_labels"),
]
SETTINGS = [
    {"icl_seeds": 7},
    {"icl_select": "bm25"},
    {"icl_select": "balanced", "icl_order": "by_label"},
    {"icl_vary": "order"},
    {"icl_vary": "format"},
    {"icl_instruction": "One of {options}", "icl_score": "sum"},
    {"icl_separator": "space"},
    {"icl_max_length": 180},
    {"icl_max_length": 180, "icl_overflow": "tokens"},
    {"icl_max_length": 180, "icl_overflow": "error"},
    {"icl_max_length": 20},
    {"icl_max_length": 9000},
    {"icl_max_input_tokens": 33},
    {"icl_calibration": "contextual"},
    {"icl_calibration": "batch"},
    {"icl_request": {"top_k": 1}},
    {"icl_encoder": "some/encoder"},
    {"icl_max_gen_toks": 12, "icl_flip_at": 1, "icl_vector_from": "random_labels"},
    {"icl_dual_labels": "random", "icl_ft_lr": [0.1, 0.2], "icl_ft_method": "layer_causal"},
    CHAT,
    {"system_instruction": "Be brief."},
    {"k": 0},
    {"k": 1},
    {"k": 63},
    {"k": 65},
]
FAMILIES = [
    "icl_gold_labels_{}",
    "icl_gold_labels_{}_channel",
    "icl_gold_labels_{}_generate",
    "icl_curve_gold_labels_{}",
    "icl_task_vector_{}",
    "icl_dual_zsl_{}",
    "icl_dual_icl_{}",
    "icl_dual_ft_{}",
]
CASES = [
    *((f"icl_{v}_sample{end}", {}) for v in VARIANTS for end in ("", "_channel", "_generate")),
    *((f"icl_curve_{v}_sample", {}) for v in VARIANTS),
    *(("icl_task_vector_sample", {"icl_vector_from": v}) for v in VARIANTS),
    *((name.format("sample"), given) for name in FAMILIES for given in [{}, *SETTINGS]),
    *((name.format("custom"), data) for name in FAMILIES for data in (CHOICE, FREE, REPEATS)),
    ("icl_random_labels_custom", FREE),
    ("icl_curve_random_labels_custom", FREE),
    ("icl_prior_labels_custom", CHOICE),
    ("icl_gold_labels_antonym_channel", {}),
    ("icl_gold_labels_custom", {}),
    ("icl_gold_labels_custom", CHOICE | {"icl_calibration": "batch"}),
    ("icl_gold_labels_custom", CHOICE | {"icl_order": "by_label"}),
    ("icl_gold_labels_custom", FREE | {"icl_instruction": "{options}"}),
    ("icl_gold_labels_sample", {"icl_vary": "format", "icl_separator": "space"}),
    ("icl_gold_labels_sample", {"icl_vary": "order", "icl_seeds": 1}),
    ("icl_gold_labels_sample", CHAT | {"icl_overflow": "tokens"}),
    ("icl_curve_gold_labels_custom", CHOICE | {"icl_flip_at": 1}),
    ("icl_curve_no_labels_sample", {"icl_flip_at": 1}),
    ("icl_curve_gold_labels_sample", {"icl_flip_at": 2}),
    ("icl_gold_labels_sample", {"icl_flip_at": -1}),
    ("icl_gold_labels_sample", {"icl_ft_lr": "fast"}),
    ("icl_gold_labels_sample", {"icl_vector_from": "nothing"}),
]
STUDIES = [
    {"variants": ["no_demos", "gold_labels", "correct50"], "methods": methods, "datasets": [data]}
    for methods in (["direct", "channel", "generate"], ["curve"], ["task_vector"])
    for data in ("sample", "copa", "antonym", "repeats.csv")
] + [
    {"variants": ["dual_zsl", "dual_icl", "dual_ft"], "datasets": ["sample", "repeats.csv"]},
    {"variants": ["dual_zsl", "dual_ft"], "datasets": ["sample"], "num_fewshot": [4]},
    {"variants": ["dual_icl"], "datasets": ["copa"]},
    {"variants": ["dual_icl"], "methods": ["channel"]},
    {"variants": ["no_demos"], "methods": ["curve"]},
    {"variants": ["correct50"], "methods": ["curve"]},
    {"variants": ["prior_labels"], "datasets": ["copa"]},
    {"variants": ["random_labels"], "methods": ["task_vector"], "datasets": ["copa"]},
    {"methods": ["task_vector"], "metadata": {"icl_vector_from": "no_labels"}},
    {
        "variants": ["random_labels"],
        "methods": ["task_vector"],
        "metadata": {"icl_vector_from": "no_labels"},
    },
    {"methods": ["curves"]},
]

PLACES = ("tokenizer", "dataset_source", "icl_data", "icl_eval_data", "icl_data_dir")  # of files
OUTCOME_FIELDS = ("options", "answer", "prediction", "scores", "block", "correct_by_block")


class ByRule(LM):
    """Answers every type of request with a number or a text that its arguments decide."""

    tokenizer_name = "by-rule"

    def __init__(self):
        super().__init__()
        self.asked = []

    def _luck(self, instance, *more):
        request = instance.request
        source = getattr(request, "source", None)
        sent = [instance.request_type, instance.args, request.continuation_tokens, request.length]
        sent += [source.arguments, request.answer_tokens] if source else []
        self.asked.append(sent)
        return zlib.crc32(repr([sent, more]).encode())

    def loglikelihood(self, requests):
        return [(-1.0 - (luck := self._luck(r)) % 23, luck % 2 == 0) for r in requests]

    def loglikelihood_finetuned(self, requests):
        for instance in requests:
            if len(instance.run.rates) > 1:
                instance.run.searched_rate = instance.run.rates[-1]
        return self.loglikelihood(requests)

    def loglikelihood_by_block(self, requests):
        return [[(-1.0 - self._luck(r, b) % 23, b == 1) for b in range(3)] for r in requests]

    def generate_until(self, requests):
        texts = ([*r.doc["options"], r.doc["answer"], "perhaps", ""] for r in requests)
        return [
            own[self._luck(r) % len(own)] + "\n" for r, own in zip(requests, texts, strict=True)
        ]

    def loglikelihood_rolling(self, requests):
        raise NotImplementedError

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        turns = "".join(f"<{turn['role']}>{turn['content']}</>" for turn in chat_history)
        return turns + "<assistant>" * add_generation_prompt


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    """Three small datasets, and a tokenizer of bytes, which no training can change."""
    monkeypatch.chdir(tmp_path)
    symbols = ["<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    inner = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(symbols)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|end|>").save_pretrained("bytes")
    GPT2Config(n_positions=8192).save_pretrained("bytes")
    sums = (
        {"input": f"{n} and 1?", "options": [f"{n + 1}", "nil", "ten"][: 2 + n % 2]}
        for n in range(10, 50)
    )
    Path("sums.jsonl").write_text(
        "\n".join(json.dumps(row | {"output": row["options"][0]}) for row in sums)
    )
    header = ("text", "label")
    write_csv(Path("words.csv"), [header, *((f"word{n}", f"Answer {n}") for n in range(60))])
    write_csv(Path("repeats.csv"), [header, *((f"item {n % 8}", "ab"[n % 2]) for n in range(24))])


def hashed(value):
    text = json.dumps(value, sort_keys=True, default=str)
    rounded = json.loads(text, parse_float=lambda number: round(float(number), 9) + 0.0)
    return hashlib.sha256(json.dumps(rounded).encode()).hexdigest()[:8]


def printed(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "120"}).stdout


def run_task(name, given):
    flags = {key: value for key, value in given.items() if not key.startswith("icl_")}
    settings = {"icl_seeds": [1, 2], **{k: v for k, v in given.items() if k not in flags}}
    k, lm = flags.pop("k", 3), ByRule()
    task = IclTask({"task": name, "num_fewshot": k, "metadata": {"pretrained": "bytes"} | settings})
    output = evaluate(lm, {"tasks": {name: task}}, limit=3, **flags)
    config, samples = output["configs"][name], output["samples"][name]
    record = {key: value for key, value in config.pop("metadata").items() if key not in PLACES}
    for sample in samples:
        sample["metrics"].sort()
    logged = [
        [{key: value for key, value in sample.items() if key not in ("doc", "doc_hash")}]
        + [
            [outcome.get(field) for field in OUTCOME_FIELDS]
            for outcome in sample["doc"]["outcomes"]
        ]
        for sample in samples
    ]
    scores = [output["results"][name], output["higher_is_better"][name], config]
    lm.asked.append(task.instances[0].setup.pool_texts())  # what a mean ablation is taken over
    parts = {"requests": lm.asked, "record": record, "scores": scores, "samples": logged}
    if not flags:
        words = ["--model_args", "pretrained=bytes", "--metadata", json.dumps(settings)]
        parts["show"] = printed("show", name, "--num_fewshot", str(k), "--example", "1", *words)
    return " ".join(f"{part}={hashed(value)}" for part, value in parts.items())


def plan_study(given, caplog):
    caplog.clear()
    flags = {"variants": ["gold_labels"], "datasets": ["sample"]} | given
    jobs = jobs_of([Preset(datasets=["sample"], variants=["gold_labels"])], Overrides(**flags))
    return "; ".join([*(f"{job.label} k={job.k}" for job in jobs), *caplog.messages])


def or_refusal(function, *arguments):
    try:
        return function(*arguments)
    except IclError as error:
        return f"Refused: {error}"


def assert_golden(part, found):
    golden = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    if os.environ.get("UPDATE_GOLDEN"):
        golden[part] = found
        GOLDEN.write_text(json.dumps(golden, indent=0) + "\n")
    assert found.keys() == golden[part].keys()
    changed = [(case, was, found[case]) for case, was in golden[part].items() if was != found[case]]
    assert changed == []


def label(given):
    return ",".join(f"{key}={value}" for key, value in given.items())


def test_tasks():
    found = {f"{name} {label(given)}": or_refusal(run_task, name, given) for name, given in CASES}
    assert_golden("tasks", found)


def test_studies(caplog):
    found = {label(given): or_refusal(plan_study, given, caplog) for given in STUDIES}
    assert_golden("studies", found)


def test_the_catalogue():
    configs = {"tasks": task_configs(), "groups": group_configs()}
    found = {name: hashed(sorted(map(json.dumps, own))) for name, own in configs.items()}
    assert_golden("catalogue", found | {"list": hashed(printed("list"))})
