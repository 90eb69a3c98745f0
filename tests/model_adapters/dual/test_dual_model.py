"""The `icl_dual_*` tasks' scores and logs, against the slow way on tiny models."""

import logging
import sys

import numpy as np
import pytest
import torch
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from helpers import families, plain_dual
from helpers.dual_runs import LIMIT, RATE, assert_untouched, demonstrations_of, run, scores, weights
from helpers.support import tiny_model
from icl_tasks.analysis.dual import analyse
from icl_tasks.errors import IclError
from icl_tasks.experiments.dual.log import open_log, open_logs
from icl_tasks.experiments.dual.section import describe_model
from model_adapters.architectures import listed_type
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.interventions import recording
from model_adapters.moattn.model import with_momentum


@pytest.mark.parametrize("family", families.WITH_SEPARATE_KEYS)
def test_the_log_and_the_scores_are_the_model_s_own(family, tokenizer, tmp_path):
    model = families.FAMILIES[family]().requires_grad_()
    before = weights(model)
    sizes = {} if listed_type(model) else {"pack_size": 32}  # the others are slower
    results, tasks = run(model, tokenizer, tmp_path, arguments=sizes)
    assert_untouched(model, before)
    drawn, sequences, questions = demonstrations_of(tasks)
    model = families.merged(model)
    tuned = plain_dual.finetune(model, sequences, RATE)
    assert np.abs(scores(results, "ft") - scores(results, "zsl")).mean() > 0.02

    (logs,) = open_logs(tmp_path)
    settings = {"zsl": (model, (0,)), "ft": (tuned, (0,)), "icl": (model, drawn.in_context.tokens)}
    for setting, (own, prefix) in settings.items():
        log = getattr(logs, setting)
        for example, question in enumerate(questions):
            found, tokens = log.read(log.manifest.seeds[0], example), prefix + question.input
            h, attention = plain_dual.at_last_token(own, tokens)
            assert np.allclose(found.h, h, atol=2e-3 * float(h.abs().max()))
            expected = [
                plain_dual.loglikelihood(own, tokens, option) for option in question.options
            ]
            assert scores(results, setting)[example] == pytest.approx(expected, abs=2e-3)
            demos = drawn.positions if setting == "icl" else []
            for layer, of_heads in enumerate(attention):
                assert_scores(found.m[layer], found.to_demos[layer], of_heads, demos)


def assert_scores(m, to_demos, attention, demos):
    """Holds a layer's logged scores to its attention weights, which are by head and token."""
    m, lacking = torch.tensor(m).tensor_split([len(attention)])
    assert lacking.isnan().all()
    to_query = attention[:, -m.shape[1] :]
    assert torch.allclose(m.softmax(-1), to_query / to_query.sum(-1, keepdim=True), atol=2e-3)
    if len(demos):  # a head's scores are its log-weights, less one number
        offsets = m[:, -1:] - attention[:, -1:].log()
        assert np.allclose(to_demos, (attention[:, demos].log() + offsets).sum(0), atol=1e-2)


def test_ft_logs_products_with_the_query_vectors_before_each_step(tokenizer, tmp_path):
    model, steps = tiny_model("opt"), []
    drawn, sequences, questions = demonstrations_of(run(model, tokenizer, tmp_path)[1])

    @torch.no_grad()
    def vectors(model, tokens):
        with plain_dual.outputs_of(model, ["q_proj"]) as found:
            model(torch.tensor([tokens]))
        return torch.cat(found)[:, 1:] * 8**-0.5

    tuned = plain_dual.finetune(model, sequences, RATE, None, lambda *a: steps.append(vectors(*a)))
    asking = vectors(tuned, (0, *questions[0].input))[:, -1]
    expected = torch.einsum("ltw,lw->lt", torch.cat(steps, dim=1), asking)
    assert np.allclose(open_logs(tmp_path)[0].ft.read(drawn.seed, 0).to_demos, expected, atol=1e-3)


@pytest.mark.parametrize("family", ["gemma4", "gpt_oss", "qwen3_5", "lora"])
def test_ft_logs_the_query_vectors_that_enter_attention(family, tokenizer, tmp_path, monkeypatch):
    model, steps, seen = families.FAMILIES[family](), [], []
    drawn, sequences, questions = demonstrations_of(run(model, tokenizer, tmp_path)[1])
    model = families.merged(model)
    source = sys.modules[type(next(iter(families.attentions(model).values()))).__module__]
    kernel = source.eager_attention_forward

    def attend(module, query, *others, **more):
        seen.append(query[0, :, 1:].transpose(0, 1).flatten(1))
        return kernel(module, query, *others, **more)

    @torch.no_grad()
    def vectors(model, tokens):
        seen.clear()
        model(torch.tensor([tokens]))
        return seen.copy()

    monkeypatch.setattr(source, "eager_attention_forward", attend)
    tuned = plain_dual.finetune(model, sequences, RATE, None, lambda *a: steps.append(vectors(*a)))
    layers = zip(vectors(tuned, (0, *questions[0].input)), *steps, strict=True)
    expected = [torch.cat(trained) @ asking[-1] for asking, *trained in layers]
    assert np.allclose(open_logs(tmp_path)[0].ft.read(drawn.seed, 0).to_demos, expected, atol=0.05)


def test_latent_attention_is_logged_without_finetuning(tokenizer, tmp_path):
    model, task = families.FAMILIES["deepseek_v3"](), "icl_dual_icl_sample"
    experiment = run(model, tokenizer, tmp_path, task)[1][task].setup.experiment
    (drawn,) = experiment.demonstrations.values()
    tokens = drawn.in_context.tokens + experiment.question(experiment.queries[0]).input
    h, attention = plain_dual.at_last_token(model, tokens)
    found = open_log(tmp_path / "sample/icl").read(drawn.seed, 0)
    assert np.allclose(found.h, h, atol=2e-3 * float(h.abs().max()))
    for layer, of_heads in enumerate(attention):
        assert_scores(found.m[layer], found.to_demos[layer], of_heads, drawn.positions)


def test_recording_changes_no_score(tokenizer, tmp_path):
    model = tiny_model("llama")
    logged, plain = run(model, tokenizer, tmp_path)[0], run(model, tokenizer)[0]
    for setting in ("zsl", "icl", "ft"):
        assert scores(logged, setting) == pytest.approx(scores(plain, setting), abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_rate_of_zero_leaves_the_updates_undefined(dtype, tokenizer, tmp_path):
    results, _ = run(tiny_model().to(dtype), tokenizer, tmp_path, icl_ft_lr=0)
    assert (scores(results, "ft") == scores(results, "zsl")).all()
    means = analyse(tmp_path)[0].means
    undefined = {key for key, value in means.items() if value is None}
    assert undefined == {"rec2ftp", "simaou", "simaou_raw", "simam_delta"}


def test_dropout_is_refused(tokenizer):
    lm = SharedPrefixLM(tiny_model(), tokenizer=tokenizer)
    lm.model.train()
    manager = TaskManager(include_defaults=False, metadata={"tokenizer": tokenizer})
    with pytest.raises(IclError, match="training mode"):
        evaluate(lm=lm, task_dict=manager.load("icl_dual_ft_sample"), limit=1)


def test_a_momentum_model_is_named_as_one(tokenizer, tmp_path):
    run(with_momentum(tiny_model(), 0.5), tokenizer, tmp_path)
    assert describe_model(analyse(tmp_path)) == "Unnamed model, momentum attention with eta=0.5"


def test_a_folder_s_name_that_was_read_as_a_fraction_is_refused():
    with pytest.raises(IclError, match=r"read as the number 0\.001"):
        SharedPrefixLM("gpt2", activations=1e-3)


def test_the_search_takes_the_rate_that_is_best_on_held_out_rows(tokenizer, tmp_path, caplog):
    model, rates = tiny_model(), [0.001, 0.05, 0.5]
    with caplog.at_level(logging.WARNING):
        results, tasks = run(model, tokenizer, tmp_path, icl_ft_lr=[*rates, 1e30])
    assert "leaves out the learning rate 1e+30" in caplog.text
    drawn, sequences, _ = demonstrations_of(tasks)
    experiment = tasks["icl_dual_ft_sample"].setup.experiment
    held_out = list(map(experiment.question, experiment.held_out(drawn.seed)))

    def merit(rate):
        tuned, found = plain_dual.finetune(model, sequences, rate), []
        for q in held_out:
            own = [plain_dual.loglikelihood(tuned, (0, *q.input), o) / len(o) for o in q.options]
            answer = q.example.options.index(q.example.answer)
            found.append((np.argmax(own) == answer, torch.tensor(own).log_softmax(0)[answer]))
        return tuple(np.mean(found, axis=0))

    best = max(rates, key=merit)
    assert results["results"]["icl_dual_ft_sample"]["ft_lr,none"] == best
    assert analyse(tmp_path)[0].manifest.learning_rate == best
    chosen = run(model, tokenizer, icl_ft_lr=best)[0]
    assert scores(results, "ft") == pytest.approx(scores(chosen, "ft"), abs=1e-4)


def test_each_seed_is_finetuned_from_the_original_weights(tokenizer, tmp_path):
    model = tiny_model()
    both = scores(run(model, tokenizer, tmp_path, icl_seeds=[3, 4])[0], "ft")
    second = scores(run(model, tokenizer, icl_seeds=4)[0], "ft")
    assert both[:, 2:] == pytest.approx(second, abs=1e-4)
    assert np.abs(both[:, :2] - second).min() > 1e-3
    assert analyse(tmp_path)[0].manifest.seeds == [3, 4]


def test_the_log_is_whole_after_running_out_of_memory(tokenizer, tmp_path, monkeypatch):
    model, collect, calls = tiny_model(), recording.Recorder._collect, []
    run(model, tokenizer, tmp_path / "smooth")

    def fail_at_times(self, paths):
        calls.append(None)
        collect(self, paths)
        if len(calls) % 4 == 0 and len(calls) < 10:
            raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(recording.Recorder, "_collect", fail_at_times)
    run(model, tokenizer, tmp_path / "rough")
    assert len(calls) > 8
    smooth, rough = (analyse(tmp_path / name)[0].means for name in ("smooth", "rough"))
    assert rough == pytest.approx(smooth, abs=1e-3)


def test_a_model_with_alibi_is_neither_finetuned_nor_logged(tokenizer, tmp_path):
    model = tiny_model("bloom")
    for folder, task in ((None, "icl_dual_ft_sample"), (tmp_path, "icl_dual_icl_sample")):
        with pytest.raises(IclError, match="attention interface"):
            run(model, tokenizer, folder, task)
    assert scores(run(model, tokenizer, None, "icl_dual_icl_sample")[0], "icl").shape == (LIMIT, 2)
