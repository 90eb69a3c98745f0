"""A server on this machine that only writes text, as chat APIs do."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from helpers.support import load_task

KEY = "sk-made-up-for-tests"


def choice(content, reason="stop", **of_message):
    """An answer in OpenAI's form, for either of its endpoints."""
    message = {"role": "assistant", "content": content, **of_message}
    return {"choices": [{"index": 0, "message": message, "text": content, "finish_reason": reason}]}


def error(status, message="", **headers):
    return status, {"error": {"message": message}}, headers


class Handler(BaseHTTPRequestHandler):
    """Sends what the server's `reply` makes of the right answer: a body, a status or an `error`.

    Its `respond` is also given the call's body.
    """

    def do_POST(self):
        server = self.server
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.seen.append(asked)
        text = asked["messages"][-1]["content"] if "messages" in asked else asked["prompt"]
        if isinstance(text, list):
            text = text[0]["text"] if "messages" in asked else server.tokenizer.decode(text[0])
        query = max(server.answers, key=text.rfind)
        reply = server.respond(asked, server.answers[query])
        reply = error(reply, f"No {KEY}") if isinstance(reply, int) else reply
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def serve(monkeypatch, tokenizer_folder, tokenizer):
    """Knows the answers of the bundled dataset. Looking a name up on the Hub fails the test."""
    docs = load_task("icl_no_demos_sample", pretrained=tokenizer_folder).test_docs()
    looked_up = []

    def no_hub(_client, request, **_):
        looked_up.append(str(request.url))
        raise AssertionError(request.url)

    monkeypatch.setattr("httpx2.Client.send", no_hub)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answers = {doc["input"]: doc["answer"] for doc in docs}
        server.reply, server.seen, server.tokenizer = choice, [], tokenizer
        server.respond = lambda _asked, answer: server.reply(answer)
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    assert not looked_up
