"""Times `hf-icl` against `hf` in one run on a hybrid, for scoring and for generation.

The model is a Qwen3.5 with random weights: that of 0.8B at half its width and two thirds of its
depth, with GPT-2's tokenizer. It never writes a newline, so every reply takes all of its room.
The time is all of the harness's `evaluate`. For `hf-icl`, scoring includes the trial, which
generation then reuses. `hf` answers the first few examples at each batch size, and its best time
counts.
"""

import argparse
import logging
import sys
from functools import partial
from typing import Any

import torch
from lm_eval.models.huggingface import HFLM
from speed import TOLERANCE, Case, Run, timed
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3_5TextConfig

from model_adapters.hf_icl import SharedPrefixLM

SCORING = Case("icl_gold_labels_sst2", 10, 8, (1, 2, 8))
GENERATION = Case("icl_gold_labels_sst2_generate", 5, 8, (1, 4, 8))
EXAMPLES = {SCORING: 512, GENERATION: 128}


def random_qwen(tokenizer: Any) -> Any:
    config = Qwen3_5TextConfig(
        vocab_size=len(tokenizer),
        hidden_size=512,
        intermediate_size=1792,
        num_hidden_layers=16,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=256,
        linear_num_key_heads=8,
        linear_num_value_heads=8,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(config).eval()


def disagreement(case: Case, ours: Run, stock: Run) -> tuple[str, bool]:
    """How far the answers differ, and whether that is too far."""
    if case is SCORING:
        pairs = zip(ours.loglikelihoods, stock.loglikelihoods, strict=False)
        gap = max(abs(a - b) for a, b in pairs)
        return f"{gap:.0e}", not gap <= TOLERANCE
    differs = [a["resps"] != b["resps"] for a, b in zip(ours.samples, stock.samples, strict=False)]
    return f"{sum(differs)} of {len(differs)} texts", any(differs)


def measure(case: Case, lm: SharedPrefixLM) -> tuple[str, bool]:
    """The table's row, and whether it meets the target with the same answers."""
    hf = partial(HFLM, lm.model, tokenizer=lm.tokenizer)
    timed(hf(), case, limit=1)  # warms the model up
    ours = timed(lm, case, EXAMPLES[case])
    stock = {n: timed(hf(batch_size=n), case, case.hf_examples) for n in case.hf_batch_sizes}
    size, best = min(stock.items(), key=lambda item: item[1].seconds_per_example)
    ratio = best.seconds_per_example / ours.seconds_per_example
    difference, differs = disagreement(case, ours, stock[1])
    cells = (
        f"`{case.task}`, k = {case.k}",
        f"{1000 * best.seconds_per_example:,.0f} ({size})",
        f"{1000 * ours.seconds_per_example:.1f}",
        f"{ratio:.1f}",
        f"{case.target:g}",
        difference,
    )
    return f"| {' | '.join(cells)} |", ratio >= case.target and not differs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    tokenizer = AutoTokenizer.from_pretrained("gpt2")
    model = random_qwen(tokenizer).to(device)
    weights = f"{model.num_parameters() / 1e6:.0f}M weights"
    print(f"Qwen3.5 of {weights}, float32, {device}, {torch.get_num_threads()} threads")
    print("| Task | hf, ms (batch size) | hf-icl, ms | Ratio | Target | Difference |")
    lm, missed = SharedPrefixLM(model, tokenizer=tokenizer), []
    for case in EXAMPLES:
        row, met = measure(case, lm)
        print(row, flush=True)
        missed += [] if met else [case.task]
    if missed:
        sys.exit(f"Below the target, or the answers differ from hf's: {missed}")


if __name__ == "__main__":
    main()
