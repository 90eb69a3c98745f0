"""Stores made-up results as the releases of one model."""

from dataclasses import replace

from icl_tasks.results.store import SUFFIX, write_file


def store_release(folder, results, weights, day):
    """Stores `results` as those of `weights`, computed on that day of January 1970."""
    for place, result in enumerate(results):
        identity = {**result.model_identity, "weights": {"pretrained": weights}}
        path = folder / f"{result.model}-{weights}-{place}{SUFFIX}"
        write_file(path, replace(result, model_identity=identity), 86_400 * (day - 1) + place)
