"""Chat templates and system instructions."""

import pytest
from lm_eval.models.huggingface import HFLM
from typer.testing import CliRunner

from helpers.support import evaluate, save, tiny_model, train_tokenizer
from icl_tasks.cli.main import app
from icl_tasks.errors import IclError
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sample"
CHATML = (
    "{% for m in messages %}<{{ m.role }}>{{ '\\n' + m.content }}</>{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{{ '\\n' }}{% endif %}"
)
SPACED = (
    "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}"
    "{% elif m.role == 'user' %}[I] {{ m.content }} [/I]{% else %} {{ m.content }}</>{% endif %}"
    "{% endfor %}"
)


@pytest.fixture
def chat(tmp_path):
    def chat(template=CHATML, task=TASK, metadata=(), **flags):
        """The results, and the first request."""
        tokenizer = train_tokenizer()
        tokenizer.chat_template = template
        folder = save(tmp_path, tiny_model(), tokenizer)
        metadata = {"pretrained": folder, "icl_seeds": 100, **dict(metadata)}
        flags = {"apply_chat_template": True, "num_fewshot": 2, "limit": 1} | flags
        results = evaluate(SharedPrefixLM(folder, device="cpu"), task, metadata, **flags)
        return results, results["samples"][task][0]["arguments"][0]

    return chat


@pytest.fixture
def plain(run):
    """The plain prompt's context, and its five lines: input, label, input, label, query."""
    (context, _), *_ = run(TASK, {"icl_seeds": 100}, num_fewshot=2)[1].pairs
    return context, *filter(None, context.split("\n"))


def test_each_demonstration_is_an_exchange(chat, plain):
    _, a, x, b, y, query = plain
    results, request = chat(system_instruction="Be brief.")
    assert request == (
        f"<system>\nBe brief.</><user>\n{a}</><assistant>\n{x}</><user>\n{b}</><assistant>\n{y}</>"
        f"<user>\n{query}</><assistant>",
        "\nnegative",
    )
    record = results["configs"][TASK]["metadata"]
    assert (record["system_instruction"], record["fewshot_as_multiturn"]) == ("Be brief.", True)


def test_one_message_holds_the_plain_prompt(chat, plain):
    _, request = chat(fewshot_as_multiturn=False)
    assert request == (f"<user>\n{plain[0]}</><assistant>", "\nnegative")


def test_the_option_is_spaced_as_the_template_spaces_a_reply(chat, plain):
    context, continuation = chat(SPACED)[1]
    assert f"[/I] {plain[2]}</>" in context
    assert (context[-4:], continuation) == ("[/I]", " negative")


def headed(header):
    """A template whose replies, unlike its generation prompt, open with `header`."""
    return (
        "{% for m in messages %}<{{ m.role }}>{% if m.role == 'assistant' %}"
        + header
        + "{% endif %}"
        "{{ m.content }}</>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
    )


@pytest.mark.parametrize("multiturn", [True, False])
@pytest.mark.parametrize(
    ("header", "gap"), [("<|channel|>final<|message|>", ""), ("<think>label</think>", "\n\n")]
)
def test_a_replys_header_ends_the_context(chat, header, gap, multiturn):
    _, (context, scored) = chat(
        headed(f"{header}{{{{ {gap!r} }}}}"), fewshot_as_multiturn=multiturn
    )
    assert context.endswith("</><assistant>" + header)
    assert scored == gap + "negative"


def test_the_recorded_hash_covers_replies(chat):
    closing = CHATML.replace("</>", "</>{% if m.role == 'assistant' %}!{% endif %}")
    templates = (CHATML, closing, headed("<a>"), headed("<b>"))
    records = [chat(template)[0]["configs"][TASK]["metadata"] for template in templates]
    assert len({record["chat_template_sha256"] for record in records}) == 4


def test_a_tokenizer_with_no_template_is_refused(chat):
    with pytest.raises(IclError, match=r"chat template cannot be applied.*Name a chat model"):
        chat(None)


@pytest.mark.parametrize(
    ("arguments", "ending"),
    [("enable_thinking=False", "[False]"), ('{"chat_template_args":{"effort":"low"}}', "[low]")],
)
def test_show_passes_the_models_variables_to_the_template(chat, tmp_path, arguments, ending):
    chat(CHATML + "{% if add_generation_prompt %}[{{ enable_thinking }}{{ effort }}]{% endif %}")
    flags = ["--model_args", f"pretrained={tmp_path}", "--model_args", arguments]
    shown = CliRunner().invoke(app, ["show", TASK, "--apply_chat_template", *flags])
    assert f"<assistant>\n{ending}negative" in shown.stdout


def test_an_instruction_that_the_template_would_drop_is_refused(chat):
    with pytest.raises(IclError, match="does not show a system message"):
        chat(SPACED, system_instruction="Be brief.")


@pytest.mark.parametrize("name", [TASK, TASK + "_channel"])
def test_an_instruction_without_a_template_opens_the_prompt(run, name):
    expected = [("Be brief.\n\n\n" + context, scored) for context, scored in run(name)[1].pairs]
    assert run(name, system_instruction="Be brief.")[1].pairs == expected


@pytest.mark.parametrize("multiturn", [True, False])
def test_fitting_drops_demonstrations_and_keeps_the_frame(chat, multiturn):
    flags = {"system_instruction": "Be brief.", "fewshot_as_multiturn": multiturn}
    results, (context, continuation) = chat(
        metadata={"icl_max_length": 200}, num_fewshot=16, **flags
    )
    shown = context.count("\nnegative") + context.count("\npositive")
    assert context.startswith("<system>\nBe brief.</><user>")
    assert 0 < shown == results["results"][TASK]["k_used,none"] < 16
    assert 150 < len(train_tokenizer().encode(context + continuation)) <= 200


def test_channel_is_refused_with_the_reason(chat):
    with pytest.raises(IclError, match="the input is the user's turn"):
        chat(task=TASK + "_channel")


def test_the_token_cut_is_refused(chat):
    with pytest.raises(IclError, match="would cut into the chat template"):
        chat(metadata={"icl_overflow": "tokens"})


def test_a_back_end_with_no_template_is_refused(run):
    with pytest.raises(IclError, match="chat template"):
        run(apply_chat_template=True)


def test_show_prints_the_same_conversation(chat, tmp_path):
    _, request = chat(system_instruction="Hi")
    flags = "--num_fewshot 2 --apply_chat_template --system_instruction Hi"
    shown = CliRunner().invoke(app, f"show {TASK} --model_args pretrained={tmp_path} {flags}")
    assert f"---\n{''.join(request)}\n\n---" in shown.stdout


def test_an_instruct_model_on_both_back_ends():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ours = SharedPrefixLM(name, device="cpu", dtype="float32")
    metadata, flags = {"pretrained": name, "icl_seeds": 13}, {"limit": 2, "num_fewshot": 4}
    shared, stock = (
        evaluate(lm, TASK, metadata, apply_chat_template=True, **flags)["samples"][TASK]
        for lm in (ours, HFLM(ours.model, tokenizer=ours.tokenizer))
    )
    assert shared[0]["arguments"][0][0].count("<|im_start|>assistant") == 5
    for a, b in zip(shared, stock, strict=True):
        scores = [[score for score, _ in sample["filtered_resps"]] for sample in (a, b)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)
