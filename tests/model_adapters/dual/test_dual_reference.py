"""GPT-2's dual metrics against the reference values, and against a slow implementation."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import kendalltau
from torch.nn.functional import cosine_similarity, normalize

from helpers import plain_dual
from helpers.support import evaluate, load_task
from icl_tasks.analysis.dual import analyse, find_logs
from icl_tasks.results.reading import read_results
from model_adapters.hf_icl import SharedPrefixLM

BOS, NEWLINE, HEADS = [50256], [198], 12


def test_the_reference_metrics_are_reproduced(data_dir, reference_dir, tmp_path):
    """One example is a tie to 0.002 after finetuning. The reference has it as AVX2 kernels do."""
    if not torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        pytest.skip("needs a processor with AVX2")
    reference = json.loads((reference_dir / "gpt2_dual.json").read_text())
    command = [sys.executable, "-m", "icl_tasks.cli.main", "run", "dai2023", "--datasets=sst2"]
    command += ["--model_args=pretrained=gpt2", "--device=cpu", f"--limit={reference['limit']}"]
    command += [f"--metadata=icl_ft_lr={reference['lr']}", f"--output_path={tmp_path}"]
    environment = os.environ | {"ATEN_CPU_CAPABILITY": "avx2", "ICL_DATA_DIR": data_dir}
    subprocess.run(command, env=environment, check=True)

    means, expected = analyse(*find_logs(tmp_path))[0].means, reference["expected"]
    assert {key: means[key] for key in expected} == pytest.approx(expected, abs=2e-3)
    scores = {f"acc_{r.record.setting}": r.scores["acc"] for r in read_results([tmp_path])}
    assert scores == {key: means[key] for key in ("acc_zsl", "acc_icl", "acc_ft")}


@torch.no_grad()
def observe(model, tokens):
    """By layer: the last token's output and its scores by head, and every token's query vector."""
    with (
        plain_dual.outputs_of(model, ["attn"]) as outputs,
        plain_dual.outputs_of(model, ["c_attn"]) as fused,
    ):
        model.base_model(torch.tensor([tokens]))
    queries, keys, _ = torch.cat(fused).chunk(3, dim=-1)
    scores = (queries[:, -1:] * keys).unflatten(-1, (HEADS, -1)).sum(-1).mT
    return torch.stack([output[0][0, -1] for output in outputs]), scores, queries


def slow_metrics(lm, demos, examples, rate):
    shown = [lm.tok_encode(f"{demo.input} {demo.answer}") for demo in demos]
    context = BOS + [token for tokens in shown for token in tokens + NEWLINE]
    is_demo = [False] + [own for tokens in shown for own in [True] * len(tokens) + [False]]
    steps = []
    tuned = plain_dual.finetune(
        lm.model,
        [BOS + tokens for tokens in shown],
        rate,
        before_step=lambda model, tokens: steps.append(observe(model, tokens)[2][:, 1:]),
    )
    for example in examples:
        query, row, h, m = lm.tok_encode(example.input), {}, {}, {}
        options = [lm.tok_encode(" " + option) for option in example.options]
        settings = {"zsl": (lm.model, BOS), "icl": (lm.model, context), "ft": (tuned, BOS)}
        for name, (model, before) in settings.items():
            means = [plain_dual.loglikelihood(model, before + query, o) / len(o) for o in options]
            row[f"acc_{name}"] = example.options[np.argmax(means)] == example.answer
            h[name], scores, vectors = observe(model, before + query)
            m[name] = scores[..., len(before) :]
            if name == "icl":
                attended = scores[..., : len(context)].sum(1)[:, is_demo]
        trained = (torch.cat(steps, dim=1) * vectors[:, -1:]).sum(-1)
        unit = {name: normalize(output, dim=-1) for name, output in h.items()}
        pairs = {
            "simaou": (unit["icl"] - unit["zsl"], unit["ft"] - unit["zsl"]),
            "simaou_raw": (h["icl"] - h["zsl"], h["ft"] - h["zsl"]),
            "simam_before": (m["icl"], m["zsl"]),
            "simam_after": (m["icl"], m["ft"]),
            "simam_delta": (m["icl"] - m["zsl"], m["ft"] - m["zsl"]),
        }
        row |= {key: cosine_similarity(*pair, dim=-1).mean().item() for key, pair in pairs.items()}
        taus = [kendalltau(*layer).statistic for layer in zip(attended, trained, strict=True)]
        yield row | {"kendall": np.mean(taus)}


@pytest.mark.full
@pytest.mark.parametrize(
    ("dataset", "seed", "k", "rate"),
    [("sst5", 5, 6, 1.6e-4), ("subj", 11, 8, 3e-3), ("agnews", 3, 3, 0.2), ("cb", 7, 2, 0.08)],
)
def test_the_metrics_are_those_of_a_plain_implementation(
    data_dir, tmp_path, dataset, seed, k, rate
):
    lm = SharedPrefixLM("gpt2", device="cpu", activations=tmp_path)
    given = {"pretrained": "gpt2", "icl_data_dir": data_dir, "icl_seeds": seed, "icl_ft_lr": rate}
    evaluate(lm, f"icl_dual_{dataset}", given, limit=3, num_fewshot=k)
    experiment = load_task(f"icl_dual_icl_{dataset}", **given).setup.experiment
    demos = [demo.example for demo in experiment.demonstrations[seed].demos[:k]]
    rows = list(slow_metrics(lm, demos, experiment.queries[:3], rate))
    expected = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
    means = analyse(tmp_path)[0].means
    assert {key: means[key] for key in expected} == pytest.approx(expected, abs=2e-3)
