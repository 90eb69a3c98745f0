"""The generate method: what it asks for, and how it reads a reply."""

import json

import pytest
from lm_eval.models.huggingface import HFLM

import icl_tasks
from helpers.support import evaluate, load_task, write_csv
from helpers.words import Writer, free_answers
from icl_tasks.errors import IclError
from icl_tasks.results.result import check_whole
from icl_tasks.results.samples import task_result
from model_adapters.hf_icl import SharedPrefixLM

TASK = "icl_gold_labels_sample_generate"


@pytest.fixture
def write(tiny):
    def write(rule=lambda _: "", task=TASK, settings=(), **flags):
        lm = Writer(tiny, rule)
        metadata = {"pretrained": tiny, "icl_seeds": 100, **dict(settings)}
        return evaluate(lm, task, metadata, **{"limit": 4, "num_fewshot": 2} | flags), lm

    return write


def multiple_choice(folder, answer="a"):
    """The settings for a file of 20 questions, each with options of its own."""
    rows = (
        {"text": f"q{n}", "options": [f"{answer}{n}", f"b{n}"], "label": f"{answer}{n}"}
        for n in range(20)
    )
    (path := folder / "choice.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return {"icl_data": str(path)}


def test_the_prompt_is_the_direct_one_up_to_the_answer(write, run):
    (direct, _), *_ = run(metadata={"icl_seeds": 100}, num_fewshot=2)[1].pairs
    context, how = write()[1].asked[0]
    assert context == direct + "\n"
    assert (how["until"], how["do_sample"]) == (["\n"], False)


def test_empty_and_off_label_replies_are_counted(write, tmp_path):
    def rule(request):
        return [request.doc["answer"].upper(), "", "perhaps", request.doc["answer"]][request.doc_id]

    result = task_result(write(rule)[0], TASK, ("m", {"arguments": {}}), tmp_path)
    check_whole(result)
    assert [result.scores[name] for name in ("acc", "off_label", "empty")] == [0.5, 0.5, 0.25]
    assert result.predictions.written[0][1:3] == ["", "perhaps"]
    assert "log_loss" not in result.scores


def test_a_free_answer_has_no_off_label(write, tmp_path):
    task = "icl_gold_labels_custom_generate"
    output, lm = write(lambda r: f" {r.doc['answer'].lower()}.", task, free_answers(tmp_path))
    assert lm.asked[0][0].endswith("\nA:")
    assert output["results"][task]["acc,none"] == 1
    assert "off_label,none" not in output["results"][task]


def test_a_call_without_text_is_an_error(write):
    with pytest.raises(IclError, match="gave no text"):
        write(lambda _: None)


@pytest.mark.parametrize("overflow", ["drop", "tokens"])
def test_the_window_keeps_room_for_the_answer(write, overflow):
    settings = {"icl_max_length": 120, "icl_max_gen_toks": 40, "icl_overflow": overflow}
    _, lm = write(settings=settings, num_fewshot=16)
    lengths = [len(lm.tok_encode(context)) + how["max_gen_toks"] for context, how in lm.asked]
    assert 90 < min(lengths) <= max(lengths) <= 120


@pytest.mark.parametrize("variant", ["random_labels", "random_words"])
def test_a_label_is_copied_whatever_its_case(write, variant):
    def last_label(request):
        return request.args[0].split("\n\n\n")[-2].rpartition("\n")[2].upper() + "."

    task = f"icl_{variant}_sample_generate"
    assert write(last_label, task)[0]["results"][task]["copy_rate,none"] == 1


def test_a_chat_names_the_options_that_the_seed_shows(write):
    task = "icl_abstract_labels_sample_generate"
    output, lm = write(task=task, settings={"icl_seeds": [1, 2]}, apply_chat_template=True)
    named = [", ".join(o["options"]) for o in output["samples"][task][0]["doc"]["outcomes"]]
    instructions = [context.partition("\n\n")[0] for context, _ in lm.asked[:2]]
    assert [text.rpartition(": ")[2] for text in instructions] == named
    assert instructions[0] == "<user>" + output["configs"][task]["metadata"]["instruction"]
    assert lm.asked[0][1]["until"] == []


def test_an_instruction_of_ones_own_or_none(write):
    own = {"icl_instruction": "Say {options} {sic}"}
    assert write(settings=own)[1].asked[0][0].startswith("Say negative, positive {sic}\n\n")
    output, lm = write(settings={"icl_instruction": "none"}, apply_chat_template=True)
    assert "instruction" not in output["configs"][TASK]["metadata"]
    assert "Reply" not in lm.asked[0][0]


@pytest.mark.parametrize(
    "name", ["gold_labels_custom", "no_demos_custom_generate", "curve_gold_labels_custom"]
)
def test_an_instruction_names_each_querys_own_options(tiny, tmp_path, name):
    settings = multiple_choice(tmp_path) | {"icl_instruction": "Say {options}"}
    task = load_task(f"icl_{name}", pretrained=tiny, **settings)
    task.set_config("num_fewshot", 3)
    for query in task.setup.experiment.queries[:3]:
        for trial in task.setup.trials(query):
            assert trial.requests[0].context.startswith(f"Say {', '.join(trial.query.options)}\n")
    assert task.setup.record.instruction == "Say {options}"


def test_free_answers_have_no_options_for_an_instruction(write, tmp_path):
    settings = free_answers(tmp_path) | {"icl_instruction": "Say {options}"}
    with pytest.raises(IclError, match="so there are none to name"):
        write(task="icl_gold_labels_custom_generate", settings=settings)


@pytest.mark.parametrize("is_free", [False, True])
def test_only_generate_warns_of_answers_with_a_line_break(tiny, tmp_path, caplog, is_free):
    settings = multiple_choice(tmp_path, answer="a\nb")
    if is_free:
        rows = [("text", "label"), *((f"q{n}", "a\nb") for n in range(20))]
        settings = {"icl_data": write_csv(tmp_path / "free.csv", rows), "icl_answers": "free"}
    load_task("icl_no_demos_custom", pretrained=tiny, **settings).test_docs()
    assert "line break" not in caplog.text
    load_task("icl_no_demos_custom_generate", pretrained=tiny, **settings).test_docs()
    assert "4 of the 4 evaluation answers have a line break" in caplog.text


def test_multiple_choice_shows_its_options(write, tmp_path):
    output, lm = write(task="icl_no_demos_custom_generate", settings=multiple_choice(tmp_path))
    doc = output["samples"]["icl_no_demos_custom_generate"][0]["doc"]
    assert lm.asked[0][0] == f"{doc['input']}\nOptions: {' | '.join(doc['options'])}\n"


def test_it_needs_no_tokenizer_and_says_so(tiny, caplog):
    output = evaluate(Writer(tiny, lambda r: r.doc["answer"]), TASK, {}, limit=2, num_fewshot=64)
    assert (output["results"][TASK]["acc,none"], output["results"][TASK]["k_used,none"]) == (1, 64)
    assert output["configs"][TASK]["metadata"]["icl_max_length"] is None
    assert caplog.text.count("fit nothing to a window") == 1
    with pytest.raises(IclError, match="icl_max_length counts tokens"):
        evaluate(Writer(tiny, str), TASK, {"icl_max_length": 100})


def test_hf_icl_writes_what_hf_writes(tiny):
    metadata = {"pretrained": tiny, "icl_seeds": [1, 2]}
    ours, stock = (
        evaluate(back_end(tiny, device="cpu"), TASK, metadata, limit=3, num_fewshot=3)["samples"]
        for back_end in (SharedPrefixLM, HFLM)
    )
    assert [s["resps"] for s in ours[TASK]] == [s["resps"] for s in stock[TASK]]
    assert any(text for sample in ours[TASK] for (text,) in sample["resps"])


@pytest.mark.parametrize("back_end", [SharedPrefixLM, HFLM])
def test_a_models_own_generation_config_changes_nothing(tiny, back_end, caplog):
    def written(**settings):
        lm = back_end(tiny, device="cpu")
        lm.model.generation_config.update(**settings)
        before = lm.model.generation_config.to_dict()
        samples = evaluate(lm, TASK, {"pretrained": tiny}, limit=2, num_fewshot=2)["samples"]
        assert lm.model.generation_config.to_dict() == before
        return [sample["resps"] for sample in samples[TASK]]

    greedy = written()
    first = HFLM(tiny, device="cpu").tok_encode(greedy[0][0][0])
    assert greedy == written(repetition_penalty=50.0, no_repeat_ngram_size=1, max_new_tokens=2)
    assert greedy == written(num_beams=3, num_return_sequences=2, do_sample=True, top_k=5)
    assert greedy == written(suppress_tokens=first, bad_words_ids=[first], forced_eos_token_id=9)
    assert "unshared" not in caplog.text


def test_nor_does_the_penalty_of_a_model_in_memory(tiny):
    lm = SharedPrefixLM(tiny, device="cpu")

    def written(penalty):
        lm.model.generation_config.repetition_penalty = penalty
        samples = icl_tasks.evaluate(lm, TASK, limit=2, num_fewshot=2).raw["samples"]
        return [sample["resps"] for sample in samples[TASK]]

    assert written(50.0) == written(1.0)


@pytest.mark.parametrize(
    ("settings", "flags", "reason"),
    [
        ({"icl_separator": "space"}, {}, "shown none"),
        ({"icl_calibration": "batch"}, {}, "direct classification"),
        ({}, {"gen_kwargs": "temperature=1"}, "always decodes greedily"),
    ],
)
def test_refusals(write, settings, flags, reason):
    with pytest.raises(IclError, match=reason):
        write(settings=settings, **flags)


def test_room_that_no_answer_fits_is_refused(write, tmp_path):
    settings = free_answers(tmp_path) | {"icl_max_gen_toks": 1}
    with pytest.raises(IclError, match="too few for an answer"):
        write(task="icl_gold_labels_custom_generate", settings=settings)
