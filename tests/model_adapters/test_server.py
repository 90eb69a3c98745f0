"""`server-icl` on servers that answer as vLLM and SGLang do, held to stock `hf`."""

import json
import random
from contextlib import ExitStack

import numpy as np
import pytest
from lm_eval.api.model import CachingLM
from lm_eval.evaluator import simple_evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager

import icl_tasks
from helpers.against_hf import random_pairs
from helpers.engines import OlderVllm, RejectedError, Sglang, Vllm, serving
from helpers.support import END, as_requests, save, tiny_model, train_tokenizer
from icl_tasks.errors import IclError
from icl_tasks.results.samples import read_lm_eval
from icl_tasks.study.run import run_study
from model_adapters.server.lm import ServerLM

ENGINES = pytest.mark.parametrize("kind", [OlderVllm, Vllm, Sglang])
TASK = "icl_gold_labels_sample"
DEMOS = "The film was a dull mess, and I left early.\nnegative\n\n" * 12
OPTIONS = as_requests((f"{DEMOS}Take {n}:", o) for n in range(6) for o in (" a", " the", " of a"))
LONG = as_requests((DEMOS, f"{n} films were a dull mess, and I left early.") for n in range(6))
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


@pytest.fixture
def start(tiny, monkeypatch):
    """Starts an engine, with these attributes."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("icl_tasks.harness.api_calls._BACKOFF", lambda _: 0)
    with ExitStack() as stack:

        def start(kind=Vllm, folder=tiny, **attributes):
            engine = stack.enter_context(serving(kind(folder)))
            vars(engine).update(attributes)
            return engine

        yield start


@pytest.fixture(scope="module")
def with_bos(tmp_path_factory):
    """The folder of a chat model whose tokenizer adds BOS."""
    tokenizer = train_tokenizer(template=f"{END} $A")
    tokenizer.chat_template = TEMPLATE
    return save(tmp_path_factory.mktemp("bos"), tiny_model(), tokenizer)


def stock(engine, lm, model=None, **arguments):
    arguments |= {"max_length": lm.max_length, "add_bos_token": lm.add_bos_token}
    return HFLM(model or engine.model, tokenizer=engine.folder, logits_cache=False, **arguments)


def assert_same_scores(lm, reference, requests):
    ours, theirs = (each.loglikelihood(requests, True) for each in (lm, reference))
    assert [score for score, _ in ours] == pytest.approx([s for s, _ in theirs], abs=1e-3)
    assert [greedy for _, greedy in ours] == [greedy for _, greedy in theirs]
    return ours


def after_probes(engine, **arguments):
    lm = ServerLM(engine.url, **arguments)
    lm.loglikelihood(as_requests([("a", " b")]))
    lm.take_usage()
    engine.seen, engine.computed = [], 0
    return lm


@ENGINES
@pytest.mark.parametrize("add_bos_token", [None, False])
def test_scores_are_those_of_hf(start, with_bos, kind, add_bos_token):
    engine = start(kind, with_bos, window=160)
    lm = ServerLM(engine.url, add_bos_token=add_bos_token)
    reference = stock(engine, lm)
    contexts = [f"The film was {word}" for word in ("dull", "good", "a mess", "not", "so")]
    asked = as_requests([(c, {"max_gen_toks": 2}) for c in contexts], "generate_until")
    greedy = zip(contexts, reference.generate_until(asked, True), strict=True)
    edges = [("", "Dull"), ("It was ", "dull"), (f"{END}It", " was"), (DEMOS * 2, " a mess")]
    edges += [("5", lm.tokenizer.decode([len(lm.tokenizer) - 1]))]
    requests = as_requests([*random_pairs(random.Random(0), 8), *greedy, *edges])
    answers = assert_same_scores(lm, reference, requests)
    assert {is_greedy for _, is_greedy in answers} == {False, True}
    texts = as_requests([("Dull.",), (DEMOS * 2,)], "loglikelihood_rolling")
    expected = reference.loglikelihood_rolling(texts, True)
    assert lm.loglikelihood_rolling(texts) == pytest.approx(expected, abs=1e-3)


@ENGINES
def test_texts_are_those_of_hf_whatever_the_servers_penalty(start, with_bos, kind):
    engine = start(kind, with_bos, window=128, penalty=5.0)
    lm = ServerLM(engine.url)
    contexts = ["The film was", DEMOS * 2, f"{END}It"]
    asked = [(c, {"until": until, "max_gen_toks": 6}) for c in contexts for until in ([], ["e"])]
    requests = as_requests(asked, "generate_until")
    assert lm.generate_until(requests) == stock(engine, lm).generate_until(requests, True)


@pytest.mark.parametrize("spell", [int, str])
def test_a_thought_ends_at_the_id_of_a_special_token(start, tokenizer, tmp_path, spell):
    model, prompt = tiny_model(seed=2), tokenizer("The film was", return_tensors="pt")
    written = model.generate(**prompt, max_new_tokens=8)[0, -8:].tolist()
    special = [written[2], written[5]]
    tokenizer.add_tokens(tokenizer.convert_ids_to_tokens(special), special_tokens=True)
    engine = start(folder=save(tmp_path, model, tokenizer))
    requests = as_requests([("The film was", {"until": [], "max_gen_toks": 8})], "generate_until")
    lm = ServerLM(engine.url, think_end_token=spell(special[0]))
    expected = stock(engine, lm, think_end_token=special[0]).generate_until(requests, True)
    assert lm.generate_until(requests) == expected != ServerLM(engine.url).generate_until(requests)
    with pytest.raises(IclError, match="Add think_end_token="):
        ServerLM(engine.url, enable_thinking=True).generate_until(requests)


@pytest.mark.parametrize(
    ("kind", "requests", "path", "count"),
    [
        (OlderVllm, OPTIONS, "/v1/completions", 12),
        (Vllm, OPTIONS, "/v1/completions", 12),
        (Vllm, LONG, "/inference/v1/generate", 6),
        (Sglang, OPTIONS, "/generate", 18),
        (Sglang, LONG, "/generate", 6),
    ],
)
def test_the_prefix_is_computed_once_by_the_fewest_calls(
    start, kind, requests, path, count, caplog
):
    engine = start(kind)
    lm = after_probes(engine)
    assert_same_scores(lm, stock(engine, lm), requests)
    assert [route for route, _ in engine.seen] == [path] * count
    prefix = len(lm.tok_encode(DEMOS))
    assert prefix < engine.computed < prefix + 40 * count
    sent = sum(len(b.get("prompt") or b.get("token_ids") or b["input_ids"]) for _, b in engine.seen)
    assert lm.take_usage()["cached_share"] == pytest.approx(1 - engine.computed / sent)
    assert "cannot use its prefix cache" not in caplog.text


@pytest.mark.parametrize(
    ("kind", "ignores", "requests", "which"),
    [
        (OlderVllm, (), LONG, "channel's"),
        (Vllm, ("/inference/v1/generate",), LONG, "channel's"),
        (Vllm, ("prompt_logprob_start",), LONG, "channel's"),
        (OlderVllm, ("logprob_token_ids",), OPTIONS, "any task"),
        (Sglang, ("logprob_start_len",), OPTIONS, "any task"),
    ],
)
def test_a_server_that_ignores_a_field_gets_echo(start, kind, ignores, requests, which, caplog):
    engine = start(kind, ignores=kind.ignores + ignores)
    lm = after_probes(engine)
    assert_same_scores(lm, stock(engine, lm), requests)
    assert all(body["echo"] for _, body in engine.seen)
    assert which in caplog.text


def test_a_call_whose_scores_differ_from_echo_is_not_used(start):
    def shifted(_path, body, answer):
        if body and "logprob_token_ids" in body:
            (top,) = answer["choices"][0]["logprobs"]["top_logprobs"]
            top |= {token: value - 1 for token, value in top.items()}
        return answer

    engine = start(edit=shifted)
    lm = ServerLM(engine.url)
    assert_same_scores(lm, stock(engine, lm), OPTIONS)


def test_many_options_are_split_over_calls(start):
    engine = start(OlderVllm)
    lm = after_probes(engine)
    words = [lm.tokenizer.decode([token]) for token in range(len(lm.tokenizer))]
    options = {word for word in words if word.isascii() and len(lm.tok_encode(f"5{word}")) == 2}
    assert len(options) > 128
    requests = as_requests(("5", option) for option in sorted(options))
    assert_same_scores(lm, stock(engine, lm, batch_size=256), requests)
    assert len(engine.seen) == -(-len(options) // 128)


def with_logprob(value):
    def edit(_path, _body, answer):
        (top,) = answer["choices"][0]["logprobs"]["top_logprobs"]
        top |= dict.fromkeys(top, value)
        return answer

    return edit


def aborted(_path, _body, answer):
    answer["choices"][0]["finish_reason"] = "abort"
    return answer


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"edit": with_logprob(None)}, "log-probability None"),
        ({"edit": with_logprob(float("nan"))}, "log-probability nan"),
        ({"edit": with_logprob(-9999.0)}, "log-probability -9999"),
        ({"edit": with_logprob(-80.0)}, "--logprobs-mode"),  # as GPT-2's logits are
        ({"sends_logits": True}, "--logprobs-mode"),
        ({"edit": aborted}, "aborted by the server"),
        ({"edit": lambda _p, _b, a: a | {"usage": {"prompt_tokens": 9}}}, "read 9 tokens"),
        ({"ignores": ("logprob_token_ids",)}, "holds no reply"),
    ],
)
def test_an_answer_that_is_no_score_fails(start, fault, message):
    engine = start()
    lm = after_probes(engine, num_concurrent=1)
    vars(engine).update(fault)
    with pytest.raises(IclError, match=message):
        lm.loglikelihood(OPTIONS)
    assert len(engine.seen) <= lm.max_retries


def test_a_server_without_echo_is_refused(start):
    with pytest.raises(IclError, match="ignores `echo`"):
        ServerLM(start(ignores=("echo",)).url).loglikelihood(OPTIONS)


def test_a_busy_server_and_an_abort_are_tried_again(start):
    def busy(*_):
        raise RejectedError(429, "Too many requests")

    engine, faults = start(), [*[busy] * 4, aborted]
    lm = after_probes(engine)
    engine.edit = lambda *call: faults.pop()(*call) if faults else call[-1]
    assert_same_scores(lm, stock(engine, lm), OPTIONS)
    assert not faults


@pytest.mark.parametrize(
    ("gen_kwargs", "edit", "message"),
    [
        ({"num_beams": 2}, None, "would ignore num_beams"),
        ({"max_gen_toks": 1022}, None, "leaves no room"),
        ({}, aborted, "aborted by the server"),
        ({}, lambda _p, _b, a: a | {"usage": {"completion_tokens": 1}}, "after 1 of 2 tokens"),
    ],
)
def test_a_text_that_is_not_the_one_asked_for_fails(start, gen_kwargs, edit, message):
    engine = start()
    lm = ServerLM(engine.url)
    engine.edit, asked = edit or engine.edit, {"max_gen_toks": 2} | gen_kwargs
    with pytest.raises(IclError, match=message):
        lm.generate_until(as_requests([("It was", asked)], "generate_until"))


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_an_adapter_is_reached_by_its_name(start, kind):
    engine = start(kind, name="base", adapters={"tuned": tiny_model(seed=1)})
    for name in (None, "other"):
        with pytest.raises(IclError, match=r"has 'base', 'tuned'\. Name one with model="):
            ServerLM(engine.url, name)
    lm = ServerLM(engine.url, "tuned")
    reference = stock(engine, lm, engine.adapters["tuned"])
    assert_same_scores(lm, reference, OPTIONS[:3] + LONG[:1])
    asked = as_requests([("It was", {"max_gen_toks": 4})], "generate_until")
    assert lm.generate_until(asked) == reference.generate_until(asked, True)
    assert lm.model_arguments["peft"] == "/adapters/tuned"


@pytest.mark.parametrize("ignores", [(), ("/tokenize", "/version")])
def test_another_tokenizer_is_refused(start, ignores):
    engine = start(ignores=ignores)
    assert ServerLM(engine.url).tokenizer.name_or_path == engine.folder
    other = engine.tokenizer.train_new_from_iterator([DEMOS], 300, show_progress=False)
    with pytest.raises(IclError, match="does not confirm that it has the tokenizer"):
        ServerLM(engine.url, tokenizer=other)


def test_a_folder_on_the_servers_machine_needs_a_tokenizer(start, tiny):
    engine = start()
    engine.folder = "/elsewhere/on/the/server"
    with pytest.raises(IclError, match=r"No tokenizer could be loaded.*tokenizer=\S+ in --model_"):
        ServerLM(engine.url)
    assert ServerLM(engine.url, tokenizer=tiny).max_length == 1022


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"base_url": "localhost:8000"}, "base_url=http://HOST:PORT"),
        ({"ablate": "induction"}, "would ignore ablate="),
        ({"max_gen_toks": 64}, "would ignore max_gen_toks=.*--gen_kwargs"),
        ({"api_key": "made-up"}, "would ignore api_key=.*OPENAI_API_KEY"),
        ({"max_length": 2048}, "more than the server's window of 1024"),
    ],
)
def test_bad_arguments_are_refused(start, arguments, message):
    with pytest.raises(IclError, match=message):
        ServerLM(**{"base_url": start().url} | arguments)


@pytest.mark.parametrize(
    ("task", "message"),
    [("icl_dual_ft_sample", "finetune the model"), ("icl_task_vector_sample", "patch hidden")],
)
def test_tasks_that_need_the_weights_are_refused(start, task, message):
    with pytest.raises(IclError, match=message):
        icl_tasks.evaluate(ServerLM(start().url), task, limit=2, num_fewshot=2, icl_seeds=[1])


def test_a_cache_file_is_tied_to_the_served_model(start, tmp_path):
    engine, file = start(), str(tmp_path / "cache.db")
    CachingLM(ServerLM(engine.url), file).dbdict.close()
    CachingLM(ServerLM(f"{engine.url}/v1"), file).dbdict.close()
    engine.name = "another"
    with pytest.raises(IclError, match="Give --use_cache a new path"):
        CachingLM(ServerLM(engine.url), file)


@pytest.mark.parametrize("in_chat", [False, True])
def test_lm_eval_needs_only_the_address(start, with_bos, in_chat, tmp_path):
    def finished(_path, body, answer):  # a random model would not end its turn
        if body and body.get("max_tokens", 1) > 1:
            answer["choices"][0]["finish_reason"] = "stop"
        return answer

    engine = start(folder=with_bos, name="served", edit=finished)
    tasks = [TASK, f"{TASK}_generate", f"{TASK}_channel"][: 2 if in_chat else 3]
    settings = {"icl_seeds": [1], "icl_max_gen_toks": 8}

    def run(model, **arguments):
        manager = TaskManager(include_defaults=False, metadata=arguments | settings)
        flags = {"limit": 2, "num_fewshot": 2, "apply_chat_template": in_chat, "device": "cpu"}
        return simple_evaluate(model, arguments, tasks, task_manager=manager, **flags)

    ours = run("server-icl", base_url=f"{engine.url}/v1/completions")
    theirs = run("hf", pretrained=with_bos, max_length=1022)
    for task in tasks:
        assert ours["configs"][task]["metadata"] == theirs["configs"][task]["metadata"]
        for a, b in zip(ours["samples"][task], theirs["samples"][task], strict=True):
            expected = [pytest.approx(reply, abs=1e-3) for reply in b["filtered_resps"]]
            assert a["filtered_resps"] == expected
    assert 0 < ours["config"]["icl_server"].pop("cached_share") < 1
    assert ours["config"]["icl_server"] == {"engine": "vllm", "version": "0.36.0"}
    (file := tmp_path / "results.json").write_text(json.dumps(ours, default=str))
    assert next(read_lm_eval(file)).model_identity["arguments"]["model"] == "served"


def test_a_study_plans_grows_and_tells_served_models_apart(start, tmp_path, monkeypatch, with_bos):
    monkeypatch.setenv("OPENAI_API_KEY", key := "sk-made-up-for-tests")
    engine = start(name="served", key=key)

    def run(limit, ending="", **flags):
        engine.seen = []
        files = run_study(
            output_path=tmp_path,
            model="server-icl",
            model_args={"base_url": engine.url + ending},
            **{"datasets": "sample", "variants": "gold_labels", "methods": "direct"} | flags,
            num_fewshot=2,
            limit=limit,
            metadata={"icl_seeds": [1]},
        )
        calls = [body for path, body in engine.seen if path == "/v1/completions"]
        return files, [body for body in calls if np.size(body["prompt"]) > 16]

    assert run(2, dry_run=True) == ([], [])
    (first,), calls = run(2)
    stored = json.loads(first.read_text())
    assert stored["record"]["icl_max_length"] == 1022
    assert 0 < stored["effort"]["server"]["cached_share"] < 1
    assert run(2, "/v1/") == ([first], [])

    engine.reports_cache, engine.release = False, "0.37.0"
    files, more = run(3)
    (grown,) = set(files) - {first}
    assert len(more) == len(calls) / 2
    effort = json.loads(grown.read_text())["effort"]
    assert effort["server"] == {"engine": "vllm", "version": "0.37.0"}
    assert run(2, methods="generate")[1]
    assert not any(key.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())

    engine.folder = with_bos  # other weights under the same name and address
    (other,), calls = run(2)
    assert calls
    assert other.parent != first.parent


@pytest.mark.parametrize(
    "flag", ["revision", "dtype", "quantization", "kv_cache_dtype", "weight_version"]
)
def test_how_sglang_loaded_the_weights_tells_models_apart(start, flag):
    engine = start(Sglang)
    plain = ServerLM(engine.url).model_arguments
    assert plain == {"base_url": engine.url, "model": engine.folder}
    setattr(engine, flag, "other")
    assert ServerLM(engine.url).model_arguments == plain | {flag: "other"}


@pytest.mark.parametrize(
    ("kind", "change"),
    [(Vllm, "folder"), (Sglang, "folder"), (Sglang, "name"), (Sglang, "weight_version")],
)
def test_a_model_that_is_replaced_in_mid_run_gives_no_result(start, kind, change, tmp_path):
    def replace(_path, body, answer):
        if body and np.size(body.get("prompt") or body.get("input_ids") or 0) > 16:
            setattr(engine, change, "other")
        return answer

    engine = start(kind, name="served", edit=replace)
    lm, sizes = ServerLM(engine.url), {"num_fewshot": 2, "limit": 1}
    with pytest.raises(IclError, match=r"(?s)2 of 2 tasks failed.*no longer has the model"):
        run_study(
            output_path=tmp_path,
            model="server-icl",
            model_args={"base_url": engine.url},
            **{"datasets": "sample", "variants": "gold_labels,random_labels", "methods": "direct"},
            **sizes,
            metadata={"icl_seeds": [1]},
        )
    assert not list(tmp_path.rglob("icl_*.json"))
    with pytest.raises(IclError, match="no longer has the model"):
        icl_tasks.evaluate(lm, TASK, icl_seeds=[1], **sizes)


def test_a_server_that_stops_after_its_last_answer_costs_no_result(start):
    lm = ServerLM((engine := start()).url)
    engine.ignores = ("/v1/models",)
    assert lm.get_model_info()["icl_server"]["engine"] == "vllm"


def test_a_password_in_the_address_is_not_recorded(start):
    url = start().url
    lm = ServerLM(url.replace("//", "//me:made-up@"))
    assert lm.get_model_info()["icl_model_args"]["base_url"] == url


def test_a_key_with_a_line_break_is_not_quoted(start, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up\r")
    with pytest.raises(IclError, match="line break") as caught:
        ServerLM(start().url)
    assert "made-up" not in str(caught.value)
