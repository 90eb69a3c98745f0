"""A server on this machine that answers as vLLM 0.32, vLLM 0.36 or SGLang 1.0.1 does.

The routes and fields follow the engines' source. Like them, it ignores a field that it lacks.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BLOCK = 16


class RejectedError(Exception):
    """A status and a message."""


class Engine:
    """What the engines have in common: a model, a prefix cache and the routes under /v1."""

    window = 1024
    key = None
    ignores = ()
    """Fields of a call, and routes, that it does not know."""
    penalty = 1.0
    """The model's own `repetition_penalty`."""
    sends_logits = False
    reports_cache = True

    def __init__(self, folder):
        self.folder, self.name = folder, folder
        self.model = AutoModelForCausalLM.from_pretrained(folder)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.adapters, self.cache, self.seen, self.computed = {}, set(), [], 0
        self.edit = lambda _path, _body, answer: answer
        self.lock = threading.Lock()

    def answer(self, path, body, headers):
        if self.key and headers["Authorization"] != f"Bearer {self.key}":
            raise RejectedError(401, "Unauthorized")
        route = getattr(self, path.strip("/").replace("/", "_"), None)
        if route is None or path in self.ignores:
            raise RejectedError(404, "Not Found")
        self.seen.append((path, body))
        # What a call finds in the cache is what had been computed when it arrived.
        known = {**self.known(body or {}), "cache": self.cache}
        with self.lock, torch.no_grad():
            return self.edit(path, body, route(known))

    def known(self, fields):
        return {key: value for key, value in fields.items() if key not in self.ignores}

    def v1_models(self, _):
        base = {"id": self.name, "root": self.root, "parent": None, "max_model_len": self.window}
        adapters = [
            {"id": name, "root": f"/adapters/{name}", "parent": self.name, "max_model_len": None}
            for name in self.adapters
        ]
        return {"data": [card | {"owned_by": self.owner} for card in (base, *adapters)]}

    def tokenize(self, body):
        special = body.get("add_special_tokens", True)
        return {"tokens": self.tokenizer.encode(body["prompt"], add_special_tokens=special)}

    def prefill(self, body, prompt, new, may_be_cached):
        """Gives how many tokens came from the cache."""
        if len(prompt) + new > self.window or len(prompt) > self.longest_prompt:
            raise RejectedError(400, f"This model's maximum context length is {self.window} tokens")
        blocks = [tuple(prompt[:end]) for end in range(BLOCK, len(prompt) + 1, BLOCK)]
        cached = BLOCK * sum(len(b) <= may_be_cached and b in body["cache"] for b in blocks)
        self.cache, self.computed = self.cache | {*blocks}, self.computed + len(prompt) - cached
        return cached

    def rows(self, model, tokens):
        logits = model(torch.tensor([tokens])).logits[0]
        return logits if self.sends_logits else logits.log_softmax(-1)

    def v1_completions(self, body):
        model, prompt, room = self.model_of(body["model"]), body["prompt"], body["max_tokens"]
        prompt = prompt[0] if isinstance(prompt[0], list) else prompt
        echo, wanted = body.get("echo"), body.get("logprob_token_ids", [])
        if len(wanted) > 128:
            raise RejectedError(400, "logprob_token_ids is greater than max allowed: 128")
        cached = self.prefill(body, prompt, room, 0 if echo else len(prompt) - 1)
        tokens, text, reason = list(prompt), "", "length"
        while len(tokens) < len(prompt) + room and reason == "length":
            rows = self.rows(model, tokens)
            scores = rows[-1].clone()
            scores[tokens] *= body.get("repetition_penalty", self.penalty)
            tokens.append(int(scores.argmax()))
            skips = body.get("skip_special_tokens", True)
            text = self.tokenizer.decode(tokens[len(prompt) :], skip_special_tokens=skips)
            for stop in filter(text.__contains__, body.get("stop", ())):
                text, reason = text.partition(stop)[0], "stop"
            if tokens[-1] in (self.tokenizer.eos_token_id, *body.get("stop_token_ids", ())):
                reason = "stop"
        choice = {"text": self.tokenizer.decode(prompt) * bool(echo) + text, "logprobs": None}
        if body.get("logprobs"):
            by_id = body.get("return_tokens_as_token_ids")
            name = "token_id:{}".format if by_id else self.tokenizer.convert_ids_to_tokens
            scored = list(zip(rows, tokens[1:], strict=True))[0 if echo else len(prompt) - 1 :]
            tops = [
                {name(t): row[t].item() for t in (token, *(wanted or [int(row.argmax())]))}
                for row, token in scored
            ]
            first = [None] * bool(echo)
            values = [row[token].item() for row, token in scored]
            choice["logprobs"] = {"token_logprobs": first + values, "top_logprobs": first + tops}
        usage = self.usage(prompt, cached) | {"completion_tokens": len(tokens) - len(prompt)}
        return {"choices": [choice | {"index": 0, "finish_reason": reason}], "usage": usage}

    def usage(self, prompt, cached):
        details = {"cached_tokens": cached} if self.reports_cache else None
        return {"prompt_tokens": len(prompt), "prompt_tokens_details": details}


class Vllm(Engine):
    """Release 0.36, with --enable-scale-out."""

    owner, release = "vllm", "0.36.0"
    root = property(lambda self: self.folder)
    longest_prompt = property(lambda self: self.window - 1)

    def version(self, _):
        return {"version": self.release}

    def model_of(self, name):
        if name not in (self.name, *self.adapters):
            raise RejectedError(404, f"The model `{name}` does not exist.")
        return self.adapters.get(name, self.model)

    def inference_v1_generate(self, body):
        prompt, sampling = body["token_ids"], self.known(body["sampling_params"])
        start = sampling.get("prompt_logprob_start")
        limit = len(prompt) - 1 if start is None else start
        skips_cache = sampling.get("skip_reading_prefix_cache", True)
        cached = self.prefill(body, prompt, sampling["max_tokens"], 0 if skips_cache else limit)
        rows = self.rows(self.model_of(body["model"]), prompt)
        rows[:cached] = 0
        entries = [
            {str(t): {"logprob": row[t].item()} for t in (token, int(row.argmax()))}
            for row, token in zip(rows[start:-1], prompt[(start or 0) + 1 :], strict=True)
        ]
        return {
            "choices": [{"index": 0, "finish_reason": "length"}],
            "prompt_logprobs": [None] * (len(prompt) - len(entries)) + entries,
            "usage": self.usage(prompt, cached),
        }


class OlderVllm(Vllm):
    release = "0.32.0"

    def inference_v1_generate(self, body):
        raise RejectedError(400, "prompt_logprob_start requires prompt_logprob_token_ids.")


class Sglang(Engine):
    owner, ignores = "sglang", ("logprob_token_ids", "return_tokens_as_token_ids")
    reports_cache = False  # on the routes under /v1
    root = property(lambda self: self.name)
    longest_prompt = property(lambda self: self.window - 6)
    revision, quantization, weight_version = None, None, "default"
    dtype = kv_cache_dtype = "auto"

    def server_info(self, _):
        names = ("revision", "quantization", "dtype", "kv_cache_dtype")
        flags = {name: getattr(self, name) for name in names}
        return flags | {"version": "1.0.1", "max_req_input_len": self.longest_prompt}

    def model_info(self, _):
        paths = {"model_path": self.folder, "tokenizer_path": self.folder}
        return paths | {"weight_version": self.weight_version}

    def model_of(self, name):
        return self.adapters.get(name.partition(":")[2], self.model)

    def generate(self, body):
        prompt, start = body["input_ids"], body.get("logprob_start_len", 0)
        cached = self.prefill(body, prompt, body["sampling_params"]["max_new_tokens"], start)
        rows = self.rows(self.adapters.get(body.get("lora_path"), self.model), prompt)[start:-1]
        scored = zip(rows, prompt[start + 1 :], strict=True)
        last = self.model.config.vocab_size - 1  # its id is sent as 0
        values = [[row[token].item(), token % last, None] for row, token in scored]
        tops = [[[row.max().item(), int(row.argmax()), None]] for row in rows]
        info = {
            "finish_reason": {"type": "length", "length": 1},
            "prompt_tokens": len(prompt),
            "cached_tokens": cached,
            "input_token_logprobs": [[None, prompt[start], None], *values],
            "input_top_logprobs": [None, *tops],
        }
        return {"text": "", "meta_info": info}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"] or 0))
        try:
            body = json.loads(raw) if raw else None
            status, answer = 200, self.server.engine.answer(self.path, body, self.headers)
        except RejectedError as error:
            status, answer = error.args[0], {"error": {"message": error.args[1]}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serving(engine):
    """Gives `engine` a `url` at which it answers."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.engine, engine.url = engine, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield engine
        finally:
            server.shutdown()
