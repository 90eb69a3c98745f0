"""Holds `icl-eval search` to two targets, with SmolLM2-135M at k = 8 on five samples of `trec`.

`random`: at the same tokens, its winners score no lower than the best of random prompts.
`labels`: with 15% of the pool's labels made wrong, influence ranks those rows last.
"""

import argparse
import csv
import logging
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from numpy.random import RandomState
from scipy.stats import mannwhitneyu

from icl_tasks.data.dataset import load_dataset
from icl_tasks.data.example import Example
from icl_tasks.data.spec import dataset_specs
from icl_tasks.experiments.search.halving import Search
from icl_tasks.experiments.search.planning import Choices, Plan, plan_search
from icl_tasks.experiments.search.scorer import Candidate
from icl_tasks.harness.registration import register
from icl_tasks.protocol.settings import parse_settings
from icl_tasks.study.jobs import Job
from icl_tasks.study.model import ModelSpec
from icl_tasks.study.planning import Study

MODEL, DATASET, K = "HuggingFaceTB/SmolLM2-135M", "trec", 8
REPEATS, POOL = 5, 600
BUDGET, ROWS_OF_RANDOM = 60_000, 64
WRONG, LEAST_AUC = 0.15, 0.8
ONE_FORMAT = Choices(["direct"], [None], budget=BUDGET)


class Bench:
    def __init__(self, folder: Path, device: str) -> None:
        register()
        self.folder, self.dataset = (
            folder,
            load_dataset(dataset_specs()[DATASET], parse_settings({}).data_dir),
        )
        self.study = Study(ModelSpec("hf-icl", {"pretrained": MODEL, "device": device}), folder)
        self.lm = self.study.model.load()

    def pool(self, rng: RandomState) -> list[Example]:
        return [self.dataset.pool[i] for i in rng.permutation(len(self.dataset.pool))[:POOL]]

    def plan(self, pool: Sequence[Example], choices: Choices, **settings: Any) -> Plan:
        for key, rows in (("icl_data", pool), ("icl_eval_data", self.dataset.evaluation)):
            settings[key] = str(path := self.folder / f"{key}.csv")
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(
                    [("text", "label"), *((r.input, r.answer) for r in rows)]
                )
        plan = plan_search(self.study, Job("icl_gold_labels_custom", K, None, settings), choices)
        plan.scorer.ask.lm = self.lm
        return plan


def searched(plan: Plan) -> Candidate:
    return Search(plan.space, plan.scorer, plan.budget).run().winner.candidate


def best_of_random(plan: Plan, rng: RandomState) -> Candidate:
    scorer = replace(plan.scorer, rungs=[ROWS_OF_RANDOM], spent=0)
    drawn = (
        Candidate(plan.space.formats[0], rows) for rows in plan.space.draws(plan.space.rows, rng)
    )
    return max(scorer.score(drawn, ROWS_OF_RANDOM, plan.budget), key=lambda s: s.means).candidate


def held_out(plan: Plan, winner: Candidate) -> float:
    queries = plan.setup.dataset.evaluation
    scorer = replace(plan.scorer, development=queries, rungs=[len(queries)])
    return 100 * scorer.score([winner], len(queries), float("inf"))[0].means[0]


def against_random(bench: Bench) -> bool:
    print("| Repeat | Search | Search in one format | Best of random prompts |")
    table = []
    for repeat in range(REPEATS):
        pool = bench.pool(rng := RandomState(repeat))
        whole = bench.plan(pool, Choices(budget=BUDGET))
        fixed = bench.plan(pool, ONE_FORMAT, icl_calibration="none")
        winners = (searched(whole), searched(fixed), best_of_random(fixed, rng))
        table.append([held_out(whole, winner) for winner in winners])
        print(f"| {repeat} |", *(f"{score:.1f} |" for score in table[-1]), flush=True)
    search, _, random = means = [*map(fmean, zip(*table, strict=True))]
    print("| Mean macro-F1 |", *(f"{mean:.1f} |" for mean in means))
    return search >= random


def wrong_labels(bench: Bench) -> bool:
    areas = []
    for repeat in range(REPEATS):
        pool = bench.pool(rng := RandomState(repeat))
        wrong = set(rng.permutation(POOL)[: round(WRONG * POOL)].tolist())
        for place in sorted(wrong):
            others = [option for option in pool[place].options if option != pool[place].answer]
            pool[place] = replace(pool[place], answer=others[rng.randint(len(others))])
        plan = bench.plan(pool, Choices())
        found = Search(plan.space, plan.scorer, plan.budget).run()
        pairs = list(zip(plan.numbers(found.tried), found.influences.by_row, strict=True))
        right, bad = ([i.mean for n, i in pairs if i and (n in wrong) == kind] for kind in (0, 1))
        areas.append(float(mannwhitneyu(right, bad).statistic) / (len(right) * len(bad)))
        print(f"Draw {repeat}: AUC {areas[-1]:.2f}, {len(bad)} of {len(pairs)} wrong", flush=True)
    print(f"Mean AUC {fmean(areas):.3f}. The target is {LEAST_AUC}.")
    return fmean(areas) >= LEAST_AUC


def main() -> None:
    parts = {"random": against_random, "labels": wrong_labels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as folder:
        bench = Bench(Path(folder), arguments.device)
        met = [run(bench) for name, run in parts.items() if arguments.only in (None, name)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
