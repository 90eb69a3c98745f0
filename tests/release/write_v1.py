"""Writes one small example of each format that the release 086cc8d stores, into a new folder.

Only that commit may run it, so unpack it first:

    mkdir RELEASE && git archive 086cc8d | tar -x -C RELEASE
    PYTHONPATH=RELEASE python tests/release/write_v1.py FOLDER

Every path in the examples is relative to FOLDER, and `commands.json` has the commands that ran.
"""

import json
import lzma
import random
from pathlib import Path

import torch
import typer
from icl_tasks.harness.settings import parse_settings
from lm_eval.tasks import TaskManager
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from writing import call, keep, run_commands, write_folder, write_json

from icl_tasks.cli.main import app
from icl_tasks.data.spec import BUNDLE, dataset_specs
from icl_tasks.harness.catalogue import dual_catalogue, group_configs, task_configs
from icl_tasks.protocol.variants import VARIANTS
from model_adapters.moattn import with_momentum

MODEL = "--model_args pretrained=model --device cpu"
RUN = f"icl-eval run {MODEL} --output_path runs"
SMALL = "--num_fewshot 4 --limit 6 --metadata icl_seeds=[1,2]"
RECIPE = (
    "family=gpt2,layers=1,width=4,feed_forward=4,tokenizer=model,window=256,batch=2,steps=4,"
    "num_fewshot=1,limit=4,tasks=[icl_gold_labels_sample]"
)
COMMANDS = {
    "preset": f"{RUN} study.yaml",
    "calibrated": f"{RUN} --datasets custom --variants gold_labels --methods direct {SMALL} "
    "--metadata icl_data=tickets.csv,icl_calibration=batch",
    "multiple_choice": f"{RUN} --datasets custom --variants random_labels --methods direct {SMALL} "
    "--metadata icl_data=sums.jsonl",
    "dual": f"{RUN} dai2023 --datasets sample --num_fewshot 2 --limit 3",
    "lm_eval": f"lm_eval --model hf-icl {MODEL} --output_path lm_eval --log_samples "
    "--use_cache cache/scores --num_fewshot 2 --limit 2 --metadata icl_seeds=[1,2] --tasks "
    "icl_random_labels_sample,icl_abstract_labels_sample,icl_gold_labels_sample_channel,"
    "icl_dual_icl_sample",
    "train": f"icl-eval train small --data text.txt --eta 0.5 --device cpu --set {RECIPE} "
    "--output_path twins",
}
STUDY = """\
version: 1
datasets: [sample]
variants: [no_demos, gold_labels, random_labels, abstract_labels]
methods: [direct, channel]
num_fewshot: [4]
limit: 6
metadata: {icl_seeds: [1, 2]}
as_published:
  any: {icl_overflow: tokens}
  gpt2: {icl_separator: space}
activations: false
"""
THRESHOLDS = """\
thresholds:
  - task: icl_gold_labels_*
    at_least: 0.01
  - {task: icl_no_demos_sample, at_least: 0.01, metric: acc, num_fewshot: 0, exact: true}
"""


def write_inputs():
    Path("study.yaml").write_text(STUDY)
    Path("thresholds.yaml").write_text(THRESHOLDS)
    kinds = {"billing": "I paid twice for order", "delivery": "Where is parcel", "bug": "Error"}
    rows = [f"{text} {n},{kind}\n" for n in range(12) for kind, text in kinds.items()]
    Path("tickets.csv").write_text("text,label\n" + "".join(rows))
    sums = (
        {
            "input": f"{n} and 2 make",
            "options": [str(n + 2 + i - n % 3) for i in range(3)],
            "output": str(n + 2),
        }
        for n in range(30)
    )
    Path("sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sums))
    words, draw = (BUNDLE / "sample/pool.tsv").read_text().split(), random.Random(0).choices
    Path("text.txt").write_text("".join(" ".join(draw(words, k=12)) + "\n" for _ in range(220)))


def write_models():
    bpe = ByteLevelBPETokenizer()
    bpe.train(["text.txt"], vocab_size=300, special_tokens=["<|end|>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe._tokenizer, bos_token="<|end|>", eos_token="<|end|>"
    )
    sizes = {"n_positions": 512, "n_embd": 8, "n_layer": 2, "n_head": 2, "n_inner": 8}
    torch.manual_seed(0)
    model = GPT2LMHeadModel(
        GPT2Config(vocab_size=300, bos_token_id=0, eos_token_id=0, initializer_range=0.5, **sizes)
    )
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    momentum = with_momentum(model, 0.5).eval()
    momentum.save_pretrained("momentum")
    logits = momentum(torch.arange(12)[None]).logits[0, -1, :8]
    write_json("momentum_logits.json", logits.tolist())


def write_names():
    tasks = list(task_configs())
    members = {group["group"]: group["task"] for group in group_configs()}
    for task in tasks:
        for tag in task["tag"]:
            members.setdefault(tag, []).append(task["task"])
    indexed = set(TaskManager(include_defaults=False).all_tasks)
    assert indexed == {task["task"] for task in tasks} | members.keys()
    commands = typer.main.get_command(app).commands
    names = {
        "variants": list(VARIANTS),
        "datasets": [*dataset_specs(), "custom"],
        "dual_tasks": list(dual_catalogue()),
        "settings": [f"icl_{key}" for key in type(parse_settings({})).model_fields],
        "flags": {
            name: [flag for p in command.params for flag in p.opts if flag.startswith("--")]
            for name, command in commands.items()
        },
    }
    write_json("names.json", names)
    with lzma.open("members.json.xz", "wt") as file:
        json.dump({name: sorted(listed) for name, listed in members.items()}, file)


def write_all():
    write_inputs()
    write_models()
    write_names()
    run_commands(COMMANDS)
    (logs,) = Path("runs").glob("*/activations-*")
    call(f"icl-eval dual {logs} --output_path dual")
    keep("dual", "dual.json")
    call("icl-eval report runs twins --output_path report")
    keep("report", "report.json", "scores.csv")
    call("icl-eval export-yamls yamls")
    keep("yamls", "icl_random_labels_sample.yaml")


if __name__ == "__main__":
    write_folder(write_all)
