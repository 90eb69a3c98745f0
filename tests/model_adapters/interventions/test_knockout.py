"""`knockout=`, against plain masks on an unshared pass."""

import pickle
from functools import cache

import numpy as np
import pytest
import torch
from lm_eval.api.model import CachingLM

from helpers import families, harness_tasks, plain_heads
from helpers.support import (
    DEVICE,
    as_requests,
    evaluate,
    load_task,
    save,
    tiny_model,
    train_tokenizer,
    write_csv,
)
from icl_tasks.errors import IclError
from icl_tasks.results.identity import model_identity
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn import with_momentum

KINDS = ("labels", "inputs", "control", "isolation")
GOLD = "icl_gold_labels_sample"


def built(folder, name=GOLD, k=4, limit=2, flags=None, **settings):
    task = load_task(name, pretrained=folder, **{"icl_seeds": [1, 2]} | settings)
    task.set_config("num_fewshot", k)
    task.build_all_requests(limit=limit, **flags or {})
    return task


def asked(task):
    """Each request, with its trial."""
    trials = (t for query in task.setup.experiment.queries for t in task.setup.trials(query))
    pairs = ((trial, request) for trial in trials for request in trial.requests)
    for instance, (trial, request) in zip(task.instances, pairs, strict=False):
        assert instance.args == request.arguments
        yield instance, trial


def script(demos, form="{input}\n{label}\n\n\n", start=""):
    """The text before a query, as pairs of a text and what it is."""
    pieces = [(start, "before")]
    for demo in demos:
        for piece in form.replace("{", "|{").replace("}", "}|").split("|"):
            parts = {"{input}": (demo.input, "inputs"), "{label}": (demo.answer, "labels")}
            pieces.append(parts.get(piece, (piece, "separator")))
    return pieces


def blocked_by(kind, tokenizer, text, pieces, seed, room=20):
    """Goes through the tokens one by one, as the definition does."""
    opening = "".join(piece for piece, _ in pieces)
    assert text.startswith(opening)
    owner = [number for number, (piece, _) in enumerate(pieces) for _ in piece]
    offsets = tokenizer(text, return_offsets_mapping=True).offset_mapping
    size = len(offsets) + room
    query = next(n for n, (_, end) in enumerate(offsets) if end > len(opening))
    touched = [set(owner[start:end]) for start, end in offsets[:query]]

    def tokens_of(numbers):
        return [n for n in range(1, query) if touched[n] & set(numbers)]

    of = {role: [n for n, p in enumerate(pieces) if p[1] == role and p[0]] for role in KINDS[:2]}
    blocked = torch.zeros(size, size, dtype=torch.bool)
    if kind == "isolation":
        for label in filter(None, (tokens_of([number]) for number in of["labels"])):
            blocked[label, 1 : label[0]] = True
    elif kind == "control":
        labels = tokens_of(of["labels"])
        shown = tokens_of(range(min(of["labels"] + of["inputs"]), len(pieces)))
        others = np.random.RandomState([seed, 3]).permutation([n for n in shown if n not in labels])
        blocked[query:, others[: len(labels)]] = True
    else:
        blocked[query:, tokens_of(of[kind])] = True
    return blocked


def assert_knocks_out(model, tokenizer, task, kind, layers=None, pieces=script, **arguments):
    plain = families.merged(model)
    layers = layers or [*families.attentions(plain)]
    spelt = "+".join(map(str, layers))
    arguments = {"pack_size": 16, "batch_size": 3} | arguments
    lm = SharedPrefixLM(
        model, tokenizer=tokenizer, knockout=kind, knockout_layers=spelt, **arguments
    )
    pairs = list(asked(task))
    instances = [instance for instance, _ in pairs]
    writes = instances[0].request_type == "generate_until"
    if writes:
        for instance in instances:
            instance.arguments = (instance.args[0], {"until": [], "max_gen_toks": 6})
        found = lm.generate_until(instances)
    else:
        found = [score for score, _ in lm.loglikelihood(instances)]

    def reply(instance):
        tokens = tokenizer.encode(instance.request.context + instance.request.continuation)
        if not writes:
            return plain_heads.reply(plain, tokens, instance.request.continuation_tokens)[0]
        start = len(tokens)
        while len(tokens) < start + 6 and tokenizer.eos_token_id not in tokens[start:]:
            logits = plain(torch.tensor([tokens], device=plain.device)).logits
            tokens.append(int(logits[0, -1].argmax()))
        return tokenizer.decode(tokens[start:], skip_special_tokens=True)

    expected = []
    for instance, trial in pairs:
        text = instance.request.context + instance.request.continuation
        shown = trial.demos[len(trial.demos) - len(trial.prompt.demos) :]
        if not shown:
            expected.append(reply(instance))
            continue
        blocked = blocked_by(kind, tokenizer, text, pieces(shown), trial.seed)
        with plain_heads.knocked_out(plain, layers, blocked):
            expected.append(reply(instance))
    assert found == (expected if writes else pytest.approx(expected, abs=1e-3))
    whole = list(map(reply, instances))
    assert found != (whole if writes else pytest.approx(whole, abs=2e-3))
    return lm


@pytest.mark.parametrize("family", families.FAMILIES)
def test_every_family_equals_plain_masks(family, tokenizer, tiny):
    model, task = families.FAMILIES[family]().to(DEVICE), cache(built)(tiny, k=6, icl_seeds=1)
    assert task.instances[0].request.length > 60  # the sliding windows
    first, *_, last = families.attentions(families.merged(model))
    for kind, layers in zip(KINDS, ([first], None, [last], [first]), strict=True):
        assert_knocks_out(model, tokenizer, task, kind, layers)
    plain_heads.assert_no_hooks(model)
    task = built(tiny, f"{GOLD}_generate", k=6, icl_seeds=1)
    assert_knocks_out(model, tokenizer, task, "inputs")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("name", "settings", "form"),
    [
        ("icl_random_labels_sample", {}, "{input}\n{label}\n\n\n"),
        ("icl_gold_labels_sample_channel", {}, "{label}\n{input}\n\n\n"),
        ("icl_gold_labels_sample_generate", {}, "{input}\n{label}\n\n\n"),
        ("icl_curve_gold_labels_sample", {"icl_seeds": None}, "{input}\n{label}\n\n\n"),
        (GOLD, {"icl_separator": "space"}, "{input} {label} "),
        (GOLD, {"icl_select": "bm25"}, "{input}\n{label}\n\n\n"),
        (GOLD, {"icl_max_length": 56}, "{input}\n{label}\n\n\n"),
    ],
)
def test_every_kind_in_every_layout(tokenizer, tiny, kind, name, settings, form):
    model, task = tiny_model("llama", attention="eager"), built(tiny, name, limit=4, **settings)
    assert_knocks_out(model.to(DEVICE), tokenizer, task, kind, None, lambda d: script(d, form))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{"merges_newline": True}, {"template": "<|end|> $A"}])
def test_prefixes_and_an_instruction_are_no_part(tmp_path, kind, options):
    """A tokenizer may add BOS, or join a label's last character with the separator."""
    tokenizer, model = train_tokenizer(**options), tiny_model("llama", attention="eager")
    rows = [("text", "label"), *((f"Q {n}", ["A.", "7", "the film"][n % 3]) for n in range(30))]
    settings = {"icl_data": write_csv(tmp_path / "rows.csv", rows), "icl_answers": "free"}
    folder = save(tmp_path / "model", model, tokenizer)
    task = built(folder, "icl_gold_labels_custom", icl_instruction="A. Q 7", **settings)

    def pieces(demos):
        return script(demos, "Q: {input}\nA: {label}\n\n\n", "A. Q 7\n\n")

    assert_knocks_out(model.to(DEVICE), tokenizer, task, kind, None, pieces)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("method", "multiturn"), [("", True), ("", False), ("_generate", True)])
def test_a_chat_whose_template_has_the_labels_words(tmp_path, tokenizer, kind, method, multiturn):
    tokenizer.chat_template, model = harness_tasks.CHAT, tiny_model("llama", attention="eager")
    rows = [("text", "label"), *((f"user {n}", ["user", "assistant"][n % 2]) for n in range(30))]
    lm = SharedPrefixLM(model.to(DEVICE), tokenizer=tokenizer)
    flags = {"apply_chat_template": True, "fewshot_as_multiturn": multiturn}
    task = built(
        save(tmp_path / "model", model, tokenizer),
        f"icl_gold_labels_custom{method}",
        flags=flags | {"chat_template": lm.apply_chat_template},
        icl_data=write_csv(tmp_path / "rows.csv", rows),
        icl_instruction="",
    )
    turns = "{input}</>\n<assistant>\n{label}</>\n<user>\n"
    form = turns if multiturn else "{input}\n{label}\n\n\n"
    assert_knocks_out(model, tokenizer, task, kind, None, lambda d: script(d, form, "<user>\n"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_task_of_the_harness_whose_labels_are_in_its_inputs(tmp_path, tokenizer, tiny, kind):
    data = harness_tasks.write_task(tmp_path, harness_tasks.LETTERS)
    task = built(tiny, "icl_random_labels_custom", k=2, icl_data=data)
    before, after = task.setup.experiment.queries[0].around
    start = task.instances[0].args[0].partition(before)[0]
    model = tiny_model("llama", attention="eager").to(DEVICE)

    def pieces(demos):
        return script(demos, before + "{input}" + after + " {label}\n\n", start)

    assert_knocks_out(model, tokenizer, task, kind, None, pieces)


def test_a_prompt_that_was_cut_by_tokens_keeps_what_is_left_of_its_labels(tokenizer, tiny):
    task = built(tiny, k=8, icl_overflow="tokens", icl_max_length=50)
    model = tiny_model("llama", attention="eager").to(DEVICE)
    found = SharedPrefixLM(model, tokenizer=tokenizer, knockout="labels").loglikelihood(
        task.instances
    )
    for (score, _), (instance, trial) in zip(found, asked(task), strict=True):
        pieces, text = script(trial.demos), "".join(instance.args)
        whole = "".join(piece for piece, _ in pieces) + trial.query.input + instance.args[1]
        letters = [(letter, role) for piece, role in pieces for letter in piece]
        blocked = blocked_by("labels", tokenizer, text, letters[len(whole) - len(text) :], 0)
        with plain_heads.knocked_out(model, [0, 1], blocked):
            tokens, count = tokenizer.encode(text), instance.request.continuation_tokens
            assert score == pytest.approx(plain_heads.reply(model, tokens, count)[0], abs=1e-3)


def test_it_stacks_with_momentum_and_with_ablation(tokenizer, tiny):
    model = with_momentum(tiny_model("llama", attention="eager"), 0.5).to(DEVICE)
    assert_knocks_out(model, tokenizer, built(tiny), "labels")
    model, requests = tiny_model("llama").to(DEVICE), built(tiny).instances
    both = SharedPrefixLM(model, tokenizer=tokenizer, knockout="labels", ablate="L0H1")
    found = both.loglikelihood(requests)
    with plain_heads.ablated(model, [(0, 1)]):
        alone = SharedPrefixLM(model, tokenizer=tokenizer, knockout="labels")
        assert np.allclose(found, alone.loglikelihood(requests), atol=1e-3)


def test_seeds_with_the_same_prompt_have_controls_of_their_own(tiny):
    def scores(kind):
        lm = SharedPrefixLM(tiny, device=DEVICE, knockout=kind)
        metadata = {"pretrained": tiny, "icl_select": "bm25", "icl_seeds": [1, 2, 3]}
        (sample,) = evaluate(lm, GOLD, metadata, limit=1, num_fewshot=4)["samples"][GOLD]
        return {round(outcome["scores"][0], 4) for outcome in sample["doc"]["outcomes"]}

    assert (len(scores("labels")), len(scores("control"))) == (1, 3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [GOLD, f"{GOLD}_generate"])
def test_the_demonstrations_are_computed_once(tiny, kind, name):
    def computed(**arguments):
        lm, counts = SharedPrefixLM(tiny, device=DEVICE, **arguments), []
        requests = built(tiny, name, k=8, limit=6).instances
        for request in requests if name != GOLD else ():
            request.arguments = (request.args[0], {"max_gen_toks": 1})
        lm.model.transformer.wte.register_forward_hook(lambda _, x, __: counts.append(x[0].numel()))
        getattr(lm, requests[0].request_type)(requests)
        return sum(counts)

    assert computed(knockout=kind) == computed()


@pytest.mark.parametrize("variant", ["no_demos", "no_labels"])
def test_with_no_label_to_block_the_scores_stay(tiny, variant):
    requests = built(tiny, f"icl_{variant}_sample").instances
    plain, ours = (SharedPrefixLM(tiny, device=DEVICE, knockout=k) for k in (None, "labels"))
    assert np.allclose(ours.loglikelihood(requests), plain.loglikelihood(requests))


def test_a_task_vector_is_read_under_it(tiny):
    def scores(**arguments):
        lm, task = SharedPrefixLM(tiny, device=DEVICE, **arguments), "icl_task_vector_sample"
        return np.array(lm.loglikelihood_by_block(built(tiny, task).instances[:2]))[..., 0]

    changed = np.abs(scores(knockout="labels", knockout_layers=1) - scores()).max(0)
    assert changed[0] < 1e-4 < 1e-2 < changed[1]


@pytest.mark.parametrize(
    ("family", "layers", "expected"),
    [
        ({"num_hidden_layers": 12}, "0-33%", "0+1+2+3"),
        ({"num_hidden_layers": 12}, "33-67%", "4+5+6+7"),
        ({"num_hidden_layers": 12}, "67-100%+2-3", "2+3+8+9+10+11"),
        ({"num_hidden_layers": 2}, "33-67%", "1"),
        ({"num_hidden_layers": 2}, 0, "0"),
        ({"num_hidden_layers": 2}, "all", "0+1"),
        ("lfm2", "0-2", "1"),
        ("lfm2", "50-100%", "3"),
    ],
)
def test_the_layers_are_in_the_model_info(tokenizer, family, layers, expected):
    model = families.FAMILIES[family]() if isinstance(family, str) else tiny_model(**family)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, knockout="inputs", knockout_layers=layers)
    info = lm.get_model_info()
    assert (info["knockout"], info["knocked_out_layers"]) == ("inputs", expected)


@pytest.mark.parametrize(
    ("family", "arguments", "message"),
    [
        ("gpt2", {"knockout": "label"}, "one of labels, control, inputs, isolation, not 'label'"),
        ("gpt2", {"knockout": None, "knockout_layers": "0-1"}, "needs knockout="),
        ("gpt2", {"knockout_layers": "0-5"}, "names the layer 5, and .* are 0 to 1"),
        *(("gpt2", {"knockout_layers": x}, "Cannot read") for x in ("1-0", -1, "", "5%", 0.5)),
        *(("gpt2", {"knockout_layers": x}, "Cannot read") for x in ("0-101%", "0%-1", "5-5%")),
        ("lfm2", {"knockout_layers": 2}, "no layer with attention. In this model those are 1, 3"),
        ("bloom", {}, "attention interface"),
    ],
)
def test_refused_arguments(tokenizer, family, arguments, message):
    model = families.FAMILIES.get(family, lambda: tiny_model(family))()
    with pytest.raises(IclError, match=message):
        SharedPrefixLM(model, tokenizer=tokenizer, **{"knockout": "labels"} | arguments)


def test_a_task_whose_parts_are_unknown_is_refused_by_name(tiny, tokenizer):
    lm = SharedPrefixLM(tiny, device=DEVICE, knockout="labels")
    (request,) = as_requests([("the film was", " good")])
    request.task_name = "arc_easy"
    for method in (lm.loglikelihood, lm.loglikelihood_rolling, lm.generate_until):
        with pytest.raises(IclError, match=r"labels in arc_easy\. "):
            method([request])
    with pytest.raises(IclError, match=r"in icl_dual_\w+_sample\. "):
        evaluate(lm, "icl_dual_sample", {"pretrained": tiny}, limit=1, num_fewshot=2)
    lm.tokenizer.chat_template = harness_tasks.CHAT.replace("content", "content[:60]")
    chat = {"apply_chat_template": True, "fewshot_as_multiturn": False}
    with pytest.raises(IclError, match=f"in {GOLD}, since its template cuts"):
        evaluate(lm, GOLD, {"pretrained": tiny}, limit=1, **chat)


def test_nothing_falls_back_to_a_path_without_the_mask(tiny, tokenizer):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = tiny_model("llama", window=24, rope_parameters=rope).to(DEVICE)
    lm = SharedPrefixLM(model, tokenizer=tokenizer, max_length=256, knockout="labels")
    with pytest.raises(IclError, match=r"only on the tree path.*rotary"):
        lm.loglikelihood(built(tiny).instances)
    with pytest.raises(IclError, match=r"only on the shared path.*rotary"):
        lm.generate_until(built(tiny, f"{GOLD}_generate").instances)


def test_a_control_that_cannot_match_the_labels_is_refused(tiny, tmp_path):
    rows = [("text", "label"), *((f"{n}", f"the film was good, and {n} more") for n in range(30))]
    settings = {"icl_data": write_csv(tmp_path / "rows.csv", rows), "icl_separator": "space"}
    task = built(tiny, "icl_no_inputs_custom", icl_answers="free", **settings)
    with pytest.raises(IclError, match=r"\d+ tokens of labels and \d+ others"):
        SharedPrefixLM(tiny, device=DEVICE, knockout="control").loglikelihood(task.instances)


def test_a_cache_is_refused_and_requests_can_be_pickled(tiny, tmp_path):
    with pytest.raises(IclError, match="Leave out --use_cache"):
        CachingLM(SharedPrefixLM(tiny, device=DEVICE, knockout="labels"), str(tmp_path / "cache"))
    requests = built(tiny).instances
    assert [r.args for r in pickle.loads(pickle.dumps(requests))] == [r.args for r in requests]


def test_spellings_of_one_knockout_are_one_identity():
    def identity(knockout="labels", **arguments):
        return str(model_identity("hf-icl", {"knockout": knockout, **arguments}, {}))

    alike = [
        {identity(None)},
        {identity(), identity("Labels", knockout_layers="0-100%"), identity(knockout_layers="all")},
        {identity(knockout_layers=layers) for layers in (0, "0", "0-0")},
        {identity(knockout_layers=layers) for layers in ("0-5+8", "8 + 00-5")},
        {identity(knockout_layers=layers) for layers in ("0-5%", "0%-5%")},
        {identity("inputs")},
    ]
    assert len(set.union(*alike)) == len(alike)
    assert all(len(same) == 1 for same in alike)
