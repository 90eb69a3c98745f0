"""Made-up results of the preset `profile`."""

from helpers.made_up import result

REAL = ("sst2_balanced", "trec_balanced", "banking_balanced")
MADE_UP = ("made_up_copy", "made_up_lookup", "made_up_order", "made_up_rule")
ABLE = {"no_demos": 0.5, "gold_labels": 0.875, "random_labels": 0.625}
ABLE |= {"abstract_labels": 0.75, "permuted_labels": 0.25}
BLIND = dict.fromkeys(ABLE)


def profile(model, scores=ABLE, seeds=range(1, 21), n=48, **record):
    usual = {"model": model, "n": n, "icl_seeds": [*seeds], "data_as_published": True} | record

    def one(variant, dataset, right, **more):
        return result(variant, right, dataset, evaluation_sha256=dataset, **usual | more)

    gold, equal = scores["gold_labels"], {"balanced": True, "classes": 2}
    return [
        *(one(variant, name, right, **equal) for variant, right in scores.items() for name in REAL),
        *(one("gold_labels", name, gold, icl_vary="format", **equal) for name in REAL),
        *(one("gold_labels", name, 0.25, free_answers=True, chance={}) for name in MADE_UP),
    ]
