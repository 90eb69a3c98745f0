"""Times `generate_until` on `hf-icl` against `hf` in one run, and compares their texts.

GPT-2 writes antonyms (Todd et al. 2024) after 16 demonstrations, up to the first newline. `hf-icl`
answers every query. `hf` answers the first few at each batch size, and its best time counts.
"""

import argparse
import logging
import sys
import time
from pathlib import Path

import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from memory import peak_bytes

from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.spec import dataset_specs
from icl_tasks.protocol.settings import parse_settings
from model_adapters.hf_icl import SharedPrefixLM

TARGET = 8
K = 16
HF_BATCH_SIZES = (1, 4, 16, 64)
SETTINGS = {"until": ["\n"], "max_gen_toks": 16}


def antonyms(data_dir: Path | None) -> list[Instance]:
    """A request for each distinct word of the evaluation set, after one draw of demonstrations."""
    dataset = load_dataset(dataset_specs()["antonym"], data_dir)
    demos = [dataset.pool[i] for i in np.random.RandomState(100).permutation(len(dataset.pool))[:K]]
    shown = "".join(f"Q: {demo.input}\nA: {demo.answer}\n\n\n" for demo in demos)
    words = dict.fromkeys(example.input for example in dataset.evaluation)
    return [Instance("generate_until", {}, (f"{shown}Q: {w}\nA:", SETTINGS), 0) for w in words]


def timed(lm: HFLM, requests: list[Instance]) -> tuple[float, list[str]]:
    """Milliseconds for a request, and the texts."""
    start = time.perf_counter()
    texts = lm.generate_until(requests, disable_tqdm=True)
    return 1000 * (time.perf_counter() - start) / len(requests), texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--hf_requests", type=int, default=64)
    arguments = parser.parse_args()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)

    requests = antonyms(parse_settings({}).data_dir)
    lm = SharedPrefixLM("gpt2", device=arguments.device, dtype="float32")
    stock = {n: HFLM(lm.model, tokenizer=lm.tokenizer, batch_size=n) for n in HF_BATCH_SIZES}
    for each in (lm, stock[1]):  # warms the model up
        timed(each, requests[:2])
    ours, texts = timed(lm, requests)
    memory = peak_bytes()  # read before hf runs in batches, since a peak never falls
    runs = {size: timed(each, requests[: arguments.hf_requests]) for size, each in stock.items()}
    size = min(runs, key=lambda size: runs[size][0])
    ratio, expected = runs[size][0] / ours, runs[1][1]
    differing = sum(a != b for a, b in zip(texts, expected, strict=False))

    print(f"float32, {arguments.device}, {torch.get_num_threads()} threads")
    print("hf, ms (batch size):", ", ".join(f"{ms:.0f} ({n})" for n, (ms, _) in runs.items()))
    print(
        "| Task | hf, ms (batch size) | hf-icl, ms | Ratio | Target | Peak GB | Texts differing |"
    )
    print(
        f"| {len(requests)} antonyms, gpt2, k = {K} | {runs[size][0]:.0f} ({size}) | {ours:.1f} "
        f"| {ratio:.1f} | {TARGET} | {memory / 1e9:.2f} | {differing} of {len(expected)} |"
    )
    if ratio < TARGET or differing:
        sys.exit("Below the target, or a text differs from hf's at a batch size of 1.")


if __name__ == "__main__":
    main()
