"""Runs the `icl_dual_*` tasks on a tiny model, and reads what they gave."""

import numpy as np
import torch
from lm_eval.evaluator import evaluate
from lm_eval.tasks import TaskManager

from helpers.support import DEVICE
from model_adapters.hf_icl import SharedPrefixLM

RATE, K, LIMIT = 0.02, 4, 5


def run(model, tokenizer, folder=None, tasks="icl_dual_sample", arguments=None, **settings):
    """In small packs and passes, so that prompts and queries span several."""
    arguments = {"pack_size": 8, "batch_size": 3} | (arguments or {})
    lm = SharedPrefixLM(model.to(DEVICE), tokenizer=tokenizer, activations=folder, **arguments)
    metadata = {"pretrained": model, "tokenizer": tokenizer, "icl_ft_lr": RATE} | settings
    loaded = TaskManager(include_defaults=False, metadata=metadata).load(tasks)
    for task in loaded["tasks"].values():
        task.set_config("num_fewshot", K)
    try:
        return evaluate(lm=lm, task_dict=loaded, limit=LIMIT), loaded["tasks"]
    finally:
        model.cpu()


def scores(results, setting):
    samples = results["samples"][f"icl_dual_{setting}_sample"]
    return np.array([[answer[0] for answer in sample["filtered_resps"]] for sample in samples])


def demonstrations_of(tasks):
    setup = tasks["icl_dual_ft_sample"].setup
    (drawn,) = setup.experiment.demonstrations.values()
    questions = [setup.experiment.question(query) for query in setup.experiment.queries[:LIMIT]]
    return drawn, [(0, *demo.answered) for demo in drawn.demos], questions


def weights(model):
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def assert_untouched(model, before):
    assert weights(model).keys() == before.keys()
    assert all(torch.equal(weight, before[name]) for name, weight in weights(model).items())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert not any(m._forward_hooks or "forward" in vars(m) for m in model.modules())
