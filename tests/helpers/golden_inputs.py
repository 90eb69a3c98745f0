"""Made-up results of every family, written in the released formats by code of its own."""

import base64
import json
import zlib
from itertools import product

import numpy as np
from scipy.special import logsumexp
from sklearn.metrics import f1_score

from helpers.activation_logs import write as write_log

SEEDS, DAY, NEW_YEAR = [100, 13, 21], 86_400, 1_767_225_600
BASELINES = {"no_demos": 0.5, "gold_labels": 0.8, "random_labels": 0.65}
GOLD, BOTH = {"gold_labels": 0.8}, {"gold_labels": 0.85, "random_labels": 0.5}
OTHERS = {
    **{"ood_inputs": 0.55, "random_words": 0.45, "no_inputs": 0.5, "no_labels": 0.4},
    **{"abstract_labels": 0.7, "permuted_labels": 0.3, "prior_labels": 0.6},
    **{"correct50": 0.6, "correct0": 0.4, "manual_gold_labels": 0.9, "manual_random_labels": 0.7},
}
TASKS = {
    "direct": "icl_{0}_{1}",
    "curve": "icl_curve_{0}_{1}",
    "task_vector": "icl_task_vector_{1}",
}


def result(variant, right, dataset="sst2", model="a", k=16, n=40, top=(), lost=0, **record):
    """A result of format 2. `right=None` answers one class, and `top` has its outer keys."""
    method, free = record.setdefault("method", "direct"), dataset == "antonym"
    k, seeds = (0 if variant == "no_demos" else k), record.pop("icl_seeds", SEEDS)
    seeds = [] if method == "curve" else seeds if k else seeds[:1]
    rng = np.random.RandomState(zlib.crc32(ascii((variant, dataset, model, k, record)).encode()))
    answers = np.tile(np.arange(n) % (1 if free else 2), (len(seeds) or k, 1))
    hits = answers == 0 if right is None else rng.rand(*answers.shape) < right
    predicted = np.where(hits, answers, 1 - answers)
    classes = None if free or dataset == "copa" else 2
    scores = {"k_used": record.pop("k_used", k), "copy_rate": round(rng.rand(), 3)}
    tables = {"examples": list(range(n)), "answers": answers.tolist()}
    if method == "generate":
        if classes:
            predicted[rng.rand(*answers.shape) < 0.12] = 2
        predicted[rng.rand(*answers.shape) < lost] = -1
        tables["written"] = np.array(["no", "yes", "Sure!", ""])[predicted].tolist()
        scores |= {"off_label": np.mean(predicted == 2)} if classes else {}
        scores |= {"unanswered": np.mean(predicted == -1)} if lost else {}
    elif not free:
        logits = (rng.rand(*answers.shape, 2) + np.eye(2)[predicted]).astype("<f4")
        of_answers = np.take_along_axis(logits, answers[..., None], 2)[..., 0]
        scores["log_loss"] = np.mean(logsumexp(logits.astype(float), 2) - of_answers)
        tables["option_scores"] = base64.b64encode(logits.tobytes()).decode()
    rows = [(a[p != -1], p[p != -1]) for a, p in zip(answers, predicted, strict=True)]
    scores["acc"] = np.mean([np.mean(a == p) for a, p in rows])
    if method == "curve":
        scores |= {f"acc_at_{i}": hits[i].mean() for i in (0, 1, k - 1)}
    elif classes:
        scores["macro_f1"] = np.mean([f1_score(*r, labels=[0, 1], average="macro") for r in rows])
    if method == "task_vector":
        tables["blocks"] = [1, 2, 1]
        scores |= {f"acc_layer_{block}": round(rng.rand(), 3) for block in range(3)}
    return {
        **{"format": "icl-tasks result", "version": 2, "model": model, "k": k},
        "model_identity": identity(model),
        "task": TASKS.get(method, "icl_{0}_{1}_" + method).format(variant, dataset),
        "record": {
            **{"version": 1, "dataset": dataset, "variant": variant, "icl_seeds": seeds},
            **{"icl_separator": "newline", "icl_max_length": 1024, "tokenizer": "gpt2"},
            **{"pool_sha256": "a1", "evaluation_sha256": "b2", "classes": classes},
            **({"free_answers": True} if free else {"chance": {"acc": 0.5, "macro_f1": 0.48}}),
            **record,
        },
        **{"example_count": n, "scores": scores, "finished": NEW_YEAR, "effort": None},
        "predictions": tables | {"predicted": predicted.tolist()},
        **dict(top),
    }


def identity(path, weights="w", **arguments):
    arguments = {"pretrained": path, **arguments}
    return {"back_end": "hf", "arguments": arguments, "weights": {"pretrained": weights}}


def study(variants, datasets=("sst2",), **others):
    return [result(v, variants[v], d, **others) for v, d in product(variants, datasets)]


def format_1(results):
    kept = ("examples", "answers", "predicted")
    return [
        r | {"version": 1, "predictions": {key: r["predictions"][key] for key in kept}}
        for r in results
    ]


def unlogged(results):
    return [r | {"predictions": None} for r in results]


def variants():
    """Every variant on one model, beside models that ran other data, seeds and settings."""
    mine = {"variant_label": "Shuffled", "variant_baseline": "random_labels"}
    chat = {"chat_template_sha256": "82" * 32, "fewshot_as_multiturn": True}
    tickets = {"dataset_name": "tickets", "icl_data": "tickets.csv", "evaluation_sha256": "c3"}
    half = {"dtype": "bfloat16"}
    return [
        *study(BASELINES | OTHERS, ["sst2"]),
        *study(BASELINES | {"gold_labels": 1, "random_labels": None}, ["mr"]),
        *study(BASELINES, ["copa"]),
        *study(BASELINES, ["custom"], **tickets),
        *study(BOTH | {"abstract_labels": 0.5}, k=4),
        result("mine", 0.9, variant_sha256="f", **mine),
        result("mine", 0.6, variant_sha256="e", top={"finished": NEW_YEAR + DAY}, **mine),
        *study(BOTH, method="channel"),
        *study(BOTH, **chat),
        *format_1(study(BASELINES, ["sst2", "mr"], model="b", k_used=9, top=half)),
        *study(GOLD, ["copa"], model="b", metaicl_training_overlap=True),
        *study(BOTH, model="few", n=20),
        *study(BOTH, model="once", icl_seeds=[7]),
        *unlogged(study(BOTH, ["sst2", "mr"], model="unlogged")),
    ]


def choices():
    """Selection, order, format, written and free answers, and a published score."""
    large = "openai-community/gpt2-large"
    paper = {"icl_separator": "space", "icl_overflow": "tokens", "icl_score": "mean"}
    paper |= {"icl_max_input_tokens": 254, "icl_calibration": "none", "tokenizer": large}
    paper |= {"icl_seeds": [100, 13, 21, 42, 87], "n": 610, "model": large}
    hub = {"model_identity": identity(large, "3" * 40)}
    return [
        *study(BASELINES, ["sst2", "mr"]),
        *study(BOTH, ["sst2", "mr"], icl_select="bm25"),
        *study(GOLD, icl_select="bm25", icl_order="reversed"),
        *study(BOTH, icl_vary="order"),
        *study(GOLD, icl_vary="format", formats=["x", "x", "y"]),
        *study(BASELINES, ["sst2", "antonym"], method="generate"),
        *study(BOTH, model="api", method="generate", lost=0.1, sampled=True),
        result("gold_labels", 0.4, "medical_questions_pairs_min2022", top=hub, **paper),
    ]


def history():
    """Five checkpoints of a run, one on other examples, and three releases of a name."""
    results = []
    for step in range(5):
        scores, n = {"gold_labels": 0.5 + step / 10, "random_labels": 0.5}, 20 if step == 2 else 40
        results += study(scores, model=f"run/checkpoint-{500 * step}", n=n)
    for day in range(3):
        top = {"model": "mine", "model_identity": identity(f"out/v{day}")}
        top["finished"] = NEW_YEAR + 9 * DAY * day
        results += study(GOLD | {"no_labels": 0.4}, ["sst2", "mr"], model=f"v{day}", top=top)
    return results


def mechanisms():
    """Ablations, task vectors and curves."""
    results = study(BASELINES, ["sst2", "mr"]) + study(GOLD, ["antonym"])
    for ablate, scores, datasets, n in (
        ("induction:3", {"gold_labels": 0.5, "random_labels": 0.5}, ["sst2", "mr"], 40),
        ("control:3", BOTH, ["sst2", "mr", "antonym"], 40),
        ("L0H1", GOLD, ["sst2", "mr"], 40),
        ("induction:10", GOLD, ["sst2"], 20),
    ):
        top = {"model_identity": identity("a", ablate=ablate)}
        results += study(scores, datasets, model=f"a (ablate={ablate})", n=n, top=top)
    return [
        *results,
        *study(BOTH, method="task_vector"),
        *unlogged(study(GOLD, ["mr"], method="task_vector")),
        *study(BOTH, method="curve", k=4),
        *study(GOLD, method="curve", k=4, icl_flip_at=1),
        *unlogged(study(BOTH, ["copa"], method="curve", k=4)),
    ]


def write(folder, results):
    folder.mkdir(parents=True)
    for number, content in enumerate(results):
        (folder / f"{number:03}.icl.json").write_text(json.dumps(content))
    return folder


def write_other_files(folder):
    """Induction scores, activation logs with an unfinished one, and momentum twins."""
    heads = {"format": "icl-tasks heads", "version": 1, "induction": [[0.1, 0.9], [0.3, 0.0]]}
    heads |= {"model": "a", "model_identity": identity("a")}
    (folder / "induction.heads.json").write_text(json.dumps(heads))
    for dataset, ft in (("cb", "10000"), ("sst2", "11101")):
        for setting, right in (("zsl", "00111"), ("icl", "10111"), ("ft", ft)):
            write_log(folder / "logs", setting, right, dataset, seeds=(1, 2))
    write_log(folder / "logs", "zsl", "00111", "mr")
    row = {"measure": "mr", "eta": 0.5, "plain": [0.5, 0.6], "momentum": [0.52, 0.66]}
    twins = {"perplexity": [row], "accuracy": [row | {"interval": [-0.01, 0.09]}]}
    content = {"version": 1, "seeds": [0, 1], "settings": {}, **twins}
    (folder / "momentum.json").write_text(json.dumps(content))


def gate():
    """New results and their baseline, with a row of each verdict."""

    def side(name, scores, **others):
        return study(scores, ["sst2", "mr", "copa"], model=name, **others)

    old = [*format_1(side("old", BASELINES)), *side("old", GOLD, method="generate", lost=0.1)]
    old += [result("no_labels", 0.5, model="old"), result("correct0", 0.5, model="old")]
    old += study(GOLD, model="old", method="curve", k=4)
    new = side("new", {"no_demos": None, "gold_labels": 0.5, "random_labels": 0.62})
    new += [*side("new", GOLD, method="generate"), *study(GOLD, model="new", method="curve", k=4)]
    new += [result("no_labels", 0.5, model="new", n=20), result("no_inputs", 0.5, model="new")]
    return new, old
