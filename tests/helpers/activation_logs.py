"""Activation logs of noise."""

import numpy as np

from icl_tasks.experiments.dual.log import Activations, Manifest, write_log

MODEL = {"name": "[b]$x^$", "untrained": False, "sha256": "a"}
SETTINGS = {"icl_ft_method": "plain", "icl_dual_labels": "gold", "icl_score": "mean"}


def noise(rng, right=True, width=16, **given):
    shapes = {"h": (2, width), "m": (2, 3, 5), "to_demos": (2, 9)}
    tensors = {name: rng.standard_normal(shape) for name, shape in shapes.items()} | given
    return Activations(
        **{name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()},
        option_scores=np.array([0.0, -1.0]),
        correct=np.array([right, not right]),
    )


def write(root, setting, right="1111", dataset="sst2", seeds=(2,), **changes):
    """`right` has a digit for each example."""
    fields = {
        "model": MODEL,
        "dataset": dataset,
        "setting": setting,
        "seeds": [0] if setting == "zsl" else list(seeds),
        "demonstrations": [[]] if setting == "zsl" else [[("a", "b")]] * len(seeds),
        "examples": list(range(len(right))),
        "settings": SETTINGS,
        "learning_rate": 0.01 if setting == "ft" else None,
    }
    manifest = Manifest(**fields | changes)
    for seed in manifest.seeds:
        rng = np.random.default_rng([seed, *setting.encode()])
        write_log(root, manifest, seed, enumerate(noise(rng, digit == "1") for digit in right))
