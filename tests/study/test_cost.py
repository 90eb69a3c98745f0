"""What a dry run estimates, what a run records for it, and what a long task says meanwhile."""

import time
from dataclasses import replace

import pytest
from lm_eval.models.huggingface import HFLM

from helpers.stored import made_up
from icl_tasks.harness.task import IclTask
from icl_tasks.results.result import Effort
from icl_tasks.results.store import read_file
from icl_tasks.study.cost import expected_pace
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.planning import Study
from icl_tasks.study.running import Runner

TASK = "icl_gold_labels_sample"
CUT = {"icl_seeds": [1], "icl_overflow": "tokens", "icl_max_length": 128}


@pytest.fixture
def study(tiny, tmp_path):
    return Study(ModelSpec("hf-icl", {"pretrained": tiny}), tmp_path)


def test_cuts_that_repeat_are_counted_once(study):
    run = Runner(study, [Job(TASK, 16, None, CUT)])
    step = run.missing[0].asked
    estimate = study.measure(step, (), step.examples).computed
    run.run()
    computed = read_file(step.path).effort.tokens
    assert estimate == pytest.approx(computed, rel=0.1)
    assert step.cost.computed > 1.5 * computed  # what the first examples alone suggest


@pytest.mark.parametrize("examples", [9, 60])
def test_the_hosts_time_grows_with_the_examples_and_its_warm_up_does_not(
    study, monkeypatch, examples
):
    now, build, judge = [0.0], IclTask.construct_requests, IclTask.process_results

    def building(task, doc, **more):
        now[0] += 1000 if doc["index"] == 0 else 2
        return build(task, doc, **more)

    def judging(*arguments):
        now[0] += 1
        return judge(*arguments)

    settings = {"icl_seeds": [1], "icl_calibration": "batch"}
    step, _ = study.prepare(Job(TASK, 2, examples, settings))
    monkeypatch.setattr(IclTask, "construct_requests", building)
    monkeypatch.setattr(IclTask, "process_results", judging)
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    assert study.measure(step, (), step.examples).host_seconds == pytest.approx(
        1000 + 3 * examples, abs=12
    )


def test_the_pace_of_stored_tasks_leaves_the_host_out(study):
    effort = Effort(back_end="hf-icl", device="default", seconds=10, tokens=800, host_seconds=6)
    stored = replace(made_up([[1, 0]]), effort=effort)
    assert expected_pace(study.model, [stored]).tokens_per_second == 200


@pytest.mark.parametrize(
    ("back_end", "task", "titles"),
    [
        ("hf", TASK, ["Running loglikelihood requests"]),
        ("hf-icl", TASK, ["Scoring"]),
        ("hf-icl", "icl_dual_ft_sample", ["Finetuning", "Searching for the learning rate"]),
    ],
)
def test_a_long_task_writes_plain_lines_to_a_log(
    tiny, tmp_path, monkeypatch, clock, capsys, back_end, task, titles
):
    load = HFLM._create_model

    def load_a_slow_model(lm, *args, **kwargs):
        load(lm, *args, **kwargs)
        lm._model.register_forward_hook(lambda *_: setattr(clock, "now", clock.now + 40))

    monkeypatch.setattr(HFLM, "_create_model", load_a_slow_model)
    study = Study(ModelSpec(back_end, {"pretrained": tiny}), tmp_path)
    settings = {"icl_seeds": [1]} | ({"icl_ft_lr": [1e-4, 1e-3]} if "dual" in task else {})
    lm = study.model.load()
    monkeypatch.setattr(ModelSpec, "load", lambda _: lm)
    steps = Runner(study, [Job(task, 2, 2, settings)])
    capsys.readouterr()
    steps.run()
    log = capsys.readouterr().err
    assert "\r" not in log
    assert {line.partition(":")[0] for line in log.splitlines()} >= set(titles)


def test_requests_that_all_examples_share_are_counted_once(study):
    job = Job("icl_function_vector_sample", 2, 90, {"icl_seeds": [1]})
    step, task = study.prepare(job)
    task.build_all_requests(limit=90)
    sent = sum(instance.request.length for instance in task.instances)
    assert study.measure(step, [1], 90).sent == pytest.approx(sent, rel=0.05)
