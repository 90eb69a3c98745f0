"""The tasks through the harness's `local-completions` back end, against a server of our own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from lm_eval.models.huggingface import HFLM

from helpers.support import evaluate, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError

TASK = "icl_gold_labels_sample"
WINDOW = 400
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }}</>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


def echoed(model, prompt):
    """The log-probabilities of the prompt's tokens, and of one generated token."""
    with torch.no_grad():
        table = model(torch.tensor([prompt])).logits[0].log_softmax(-1)
    tokens = [*prompt[1:], int(table[-1].argmax())]
    best = zip(*(column.tolist() for column in table.max(-1)), strict=True)
    return {
        "token_logprobs": [None, *table[range(len(tokens)), tokens].tolist()],
        "top_logprobs": [None, *({str(token): value} for value, token in best)],
    }


class Completions(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not asked["echo"] or max(map(len, asked["prompt"])) + asked["max_tokens"] > WINDOW:
            self.send_error(400)
            return
        choices = [
            {"index": index, "logprobs": echoed(self.server.model, prompt)}
            for index, prompt in enumerate(asked["prompt"])
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": choices}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Its tokenizer adds BOS, which `hf` keeps by default and the API back ends do not."""
    tokenizer = train_tokenizer(template="<|end|> $A")
    tokenizer.chat_template = TEMPLATE
    return save(tmp_path_factory.mktemp("served"), tiny_model(window=WINDOW), tokenizer)


@pytest.fixture
def served(folder, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    server = HTTPServer(("127.0.0.1", 0), Completions)
    server.model = tiny_model(window=WINDOW)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()

    def served(task, arguments, settings, **flags):
        arguments = {
            "model": "served-name",
            "base_url": f"http://127.0.0.1:{server.server_port}/v1/completions",
            "tokenizer": folder,
            "tokenizer_backend": "huggingface",
            "max_retries": 1,
        } | arguments
        return evaluate(
            "local-completions", task, arguments | settings, model_args=arguments, **flags
        )

    yield served
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.mark.parametrize(
    ("task", "arguments", "overflow", "flags"),
    [
        (TASK, {}, "drop", {"num_fewshot": 4}),
        (TASK + "_channel", {"add_bos_token": True}, "drop", {"num_fewshot": 4, "batch_size": 4}),
        (TASK, {"max_length": 120}, "drop", {}),
        (TASK + "_channel", {"max_length": 120}, "tokens", {}),
        (TASK, {}, "tokens", {"num_fewshot": 32}),
        (TASK, {}, "drop", {"num_fewshot": 2, "apply_chat_template": True}),
    ],
)
def test_a_served_model_scores_as_hf_does(served, folder, task, arguments, overflow, flags):
    settings, flags = {"icl_seeds": [13, 21], "icl_overflow": overflow}, flags | {"limit": 4}
    ours = served(task, arguments, settings, **flags)
    same = {
        "pretrained": folder,
        "max_length": arguments.get("max_length", WINDOW) - 1,
        "add_bos_token": arguments.get("add_bos_token", False),
    }
    stock = evaluate(HFLM(device="cpu", **same), task, same | settings, **flags)
    assert ours["configs"] == stock["configs"]
    assert ours["results"][task] == pytest.approx(stock["results"][task], abs=1e-4)
    for a, b in zip(ours["samples"][task], stock["samples"][task], strict=True):
        assert a["arguments"] == b["arguments"]
        scores = [[score for score, _ in sample["filtered_resps"]] for sample in (a, b)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_template_that_is_left_to_the_server_is_refused(served):
    with pytest.raises(IclError, match="leaves the chat template to its server"):
        served(TASK, {"tokenized_requests": False}, {}, limit=1, apply_chat_template=True)
