"""The weights of the tiny GPT-2 behind `v2/`, which are rebuilt rather than committed.

Its results are filed under a hash of the model's files, so the bytes must be the same on every
machine. Hence nothing is trained, and the weights are whole numbers over a power of two.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

LABELS = ("negative", "positive")
WIDTH, LAYERS, WINDOW = 16, 2, 512

_LABEL, _END = 0, 1  # the two dimensions that are not random
_BLOCK = {
    "attn.c_attn": (WIDTH, 3 * WIDTH),
    "attn.c_proj": (WIDTH, WIDTH),
    "mlp.c_fc": (WIDTH, 4 * WIDTH),
    "mlp.c_proj": (4 * WIDTH, WIDTH),
}


def write_weights(folder):
    """The model writes one of `LABELS`, which its prompt decides, and then ends its text."""
    vocabulary = json.loads(Path(folder, "tokenizer.json").read_bytes())["model"]["vocab"]
    rng = np.random.RandomState(0)

    def random(*shape):
        return rng.randint(-32, 33, shape, np.int32) / 64

    weights = {"wte.weight": random(len(vocabulary), WIDTH), "wpe.weight": random(WINDOW, WIDTH)}
    norms = ["ln_f"]
    for layer in range(LAYERS):
        norms += [f"h.{layer}.ln_1", f"h.{layer}.ln_2"]
        for name, shape in _BLOCK.items():
            weights[f"h.{layer}.{name}.weight"] = random(*shape)
            weights[f"h.{layer}.{name}.bias"] = np.zeros(shape[1])
    for norm in norms:
        weights |= {f"{norm}.weight": np.ones(WIDTH), f"{norm}.bias": np.zeros(WIDTH)}
    for name in weights:
        if name.endswith(("wte.weight", "wpe.weight", "c_proj.weight")):
            weights[name][:, [_LABEL, _END]] = 0

    labels = [vocabulary[space + label] for label in LABELS for space in ("", "Ġ")]
    weights["wte.weight"][labels, _LABEL] = 4
    weights["wte.weight"][vocabulary["<|end|>"], _END] = 4
    weights["ln_f.weight"][_LABEL], weights["ln_f.bias"][_LABEL] = 0, 3
    # One unit fires on a label, and makes the end of the text the likeliest next token.
    weights["h.0.mlp.c_fc.weight"][:, 0] = 8 * np.eye(WIDTH)[_LABEL]
    weights["h.0.mlp.c_fc.bias"][0] = -12
    weights["h.0.mlp.c_proj.weight"][0] = 4 * np.eye(WIDTH)[_END]
    save_file(
        {f"transformer.{name}": weight.astype("<f4") for name, weight in weights.items()},
        Path(folder, "model.safetensors"),
    )
