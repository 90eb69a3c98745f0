"""Writes small results of every method with the release 0.2.0, 121fba7, into a new folder.

Only that commit may run it, so unpack it first:

    mkdir RELEASE && git archive 121fba7 | tar -x -C RELEASE
    PYTHONPATH=RELEASE python tests/release/write_v2.py FOLDER

Every path in the results is relative to FOLDER, and `commands.json` has the commands that ran.
No later correction touches these cases, so every result must go on being reused.
"""

import json
import lzma
import os
import shutil
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from label_writer import LABELS, LAYERS, WIDTH, WINDOW, write_weights
from tokenizers import ByteLevelBPETokenizer
from writing import call, describe_vectors, keep, run_commands, write_folder, write_json

import icl_tasks
from icl_tasks.data.spec import BUNDLE
from icl_tasks.results.store import VERSION

MODEL = "--device cpu --model_args pretrained=model"
SMALL = "--num_fewshot 4 --limit 6 --metadata icl_seeds=[1,2]"
RUN = f"icl-eval run --output_path runs {SMALL}"
SAMPLE = "--datasets sample --variants gold_labels,random_labels"
STUDIES = {
    "direct_and_channel": "--datasets sample --methods direct,channel",
    "generate": f"{SAMPLE} --methods generate",
    "chat": f"{SAMPLE} --methods direct,generate --apply_chat_template",
    "free_answers": "--datasets signs.csv --variants gold_labels,random_labels "
    "--methods direct,generate --metadata icl_answers=free",
    "curve": f"{SAMPLE} --methods curve",
    "task_vector": f"{SAMPLE} --methods task_vector --model_args task_vectors=vectors",
    "dual": "--datasets sample --variants dual_zsl,dual_icl,dual_ft",
    "ablation": "ablation.yaml",
    "demonstrations": "demonstrations.yaml",
    "own_variant": "--datasets sample --variants backwards",
    "own_data": "--datasets tickets.csv,sums.jsonl --variants gold_labels,random_labels",
}
LM_EVAL = (
    f"lm_eval --model hf-icl {MODEL} --output_path lm_eval --log_samples --num_fewshot 2 --limit 2 "
    "--metadata icl_seeds=[1,2] --tasks icl_gold_labels_sample,icl_gold_labels_sample_channel,"
    "icl_gold_labels_sample_generate,icl_curve_gold_labels_sample,icl_task_vector_sample,"
    "icl_dual_icl_sample"
)
FRAMES = ("scores", "effects", "effects_by_dataset", "comparisons", "curves", "predictions")
PRESET = "version: 1\ndatasets: [sample]\nvariants: [gold_labels, random_labels]\n"
INPUTS = {
    "ablation.yaml": PRESET
    + 'heads: true\nconditions: [{}, {model_args: {ablate: "induction:25"}}]\n',
    "demonstrations.yaml": PRESET
    + """\
conditions:
  - {icl_select: bm25}
  - {icl_order: by_label}
  - {icl_vary: order}
  - {icl_vary: format}
""",
    "thresholds.yaml": "thresholds: [{task: icl_*, at_least: 0}]\n",
    "backwards.py": '''\
import icl_tasks


@icl_tasks.variant("backwards", label="Backwards")
def backwards(demos, draw):
    """The demonstrations in reverse order."""
    return demos[::-1]
''',
}
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)


class ChatServer(BaseHTTPRequestHandler):
    """Replies with exactly one of the labels, which the messages decide."""

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        label = LABELS[zlib.crc32(json.dumps(asked["messages"]).encode()) % 2]
        message = {"role": "assistant", "content": label}
        reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())


def write_inputs():
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    kinds = {"billing": "I paid twice for order", "delivery": "Where is parcel", "bug": "Error"}
    rows = [f"{text} {n},{kind}\n" for n in range(12) for kind, text in kinds.items()]
    Path("tickets.csv").write_text("text,label\n" + "".join(rows))
    rows = [f"The sign of {n} minus 15,{LABELS[n > 15]}\n" for n in range(31) if n != 15]
    Path("signs.csv").write_text("question,answer\n" + "".join(rows))
    with Path("sums.jsonl").open("w") as file:
        for n in range(30):
            options = [str(n + 2 + i - n % 3) for i in range(3)]
            row = {"input": f"{n} and 2 make", "options": options, "output": str(n + 2)}
            print(json.dumps(row), file=file)


def write_model():
    Path("model").mkdir()
    texts = [(BUNDLE / "sample/pool.tsv").read_text(), *[f" {label}" for label in LABELS] * 50]
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts, vocab_size=300, special_tokens=["<|end|>"], show_progress=False)
    bpe.save("model/tokenizer.json", pretty=False)
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    ends = {"bos_token": "<|end|>", "eos_token": "<|end|>"}
    write_json("model/tokenizer_config.json", tokenizer | ends)
    config = {"model_type": "gpt2", "dtype": "float32", "bos_token_id": 0, "eos_token_id": 0}
    sizes = {"vocab_size": 300, "n_positions": WINDOW, "n_embd": WIDTH, "n_layer": LAYERS}
    write_json("model/config.json", config | sizes | {"n_head": 2})
    write_weights("model")


def write_numbers(folder):
    """Keeps what `report`, `load` and `check` make of a folder of results."""
    into = Path("numbers", folder)
    call(f"icl-eval report {folder} --output_path {into}")
    numbers = {"report": json.loads((into / "report.json").read_text())}
    keep(into, "scores.csv")
    results = icl_tasks.load(folder)
    for name in FRAMES:
        numbers[name] = json.loads(getattr(results, name).to_json(orient="records"))
    with lzma.open(into / "numbers.json.xz", "wt") as file:
        json.dump(numbers, file)
    shutil.copytree(folder, "baseline")
    against = "--baseline baseline --thresholds thresholds.yaml"
    call(f"icl-eval check {folder} {against} --output_path {into}/check.md")
    shutil.rmtree("baseline")


def write_all():
    assert VERSION == 2, "Put the release on PYTHONPATH."
    os.environ |= {"ICL_PLUGINS": "backwards.py", "no_proxy": "127.0.0.1"}
    write_inputs()
    write_model()
    with HTTPServer(("127.0.0.1", 0), ChatServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1/chat/completions"
        commands = {name: f"{RUN} {MODEL} {study}" for name, study in STUDIES.items()}
        commands["chat_server"] = (
            f"{RUN} {SAMPLE} --methods generate --model local-chat-completions "
            f"--model_args model=served,base_url={url}"
        )
        run_commands(commands | {"lm_eval": LM_EVAL})
        server.shutdown()
    for folder in ("runs", "lm_eval"):
        write_numbers(folder)
    write_json("vectors.json", describe_vectors("vectors"))
    shutil.rmtree("vectors")
    shutil.rmtree("__pycache__", ignore_errors=True)
    Path("model/model.safetensors").unlink()


if __name__ == "__main__":
    write_folder(write_all)
