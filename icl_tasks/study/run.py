"""Does what `icl-eval run` does, for the command and for Python alike."""

import os
from collections.abc import Callable
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.study import arguments
from icl_tasks.study import presets as studies
from icl_tasks.study.arguments import CHAT_ONLY, Pairs, Words, parse_pairs, parse_words
from icl_tasks.study.failures import fit_for_logs
from icl_tasks.study.jobs import Overrides, jobs_of


def run_study(
    presets: Words = None,
    *,
    output_path: str | os.PathLike[str],
    model: str = "hf-icl",
    model_args: Pairs = None,
    name: str | None = None,
    revisions: Words = None,
    step: int | None = None,
    datasets: Words = None,
    variants: Words = None,
    methods: Words = None,
    num_fewshot: Words = None,
    limit: float | None = None,
    metadata: Pairs = None,
    as_published: bool = False,
    device: str | None = None,
    batch_size: int | str | None = None,
    apply_chat_template: bool = False,
    fewshot_as_multiturn: bool | None = None,
    system_instruction: str | None = None,
    within: float | None = None,
    dry_run: bool = False,
    _run: Callable[..., Any] | None = None,
) -> list[Path]:
    """Runs the tasks that have no stored result, and prints its progress.

    The arguments are the flags of `icl-eval run`. Returns the files of the study's results, both
    new and reused; after a dry run, those that are stored. Raises an `IclError` if a task failed.
    `_run` is for another command with these flags, and takes the place of `run_in_turn`.
    """
    if within is not None and not (isinstance(within, Real) and 0 < within < 100):
        raise IclError(f"--within takes points above 0 and below 100, such as 3, not {within!r}.")
    if step is not None and not str(step).isdecimal():
        raise IclError(f"--step must be a whole number from 0 up, not {step!r}.")
    if not isinstance(model, str):
        raise IclError("model names a back end, such as hf-icl. A loaded model goes to evaluate.")
    if fewshot_as_multiturn and not (apply_chat_template or model in CHAT_ONLY):
        raise IclError("--fewshot_as_multiturn needs --apply_chat_template.")
    overrides = Overrides(
        parse_words("--datasets", datasets),
        parse_words("--variants", variants),
        parse_words("--methods", methods),
        arguments.parse_counts("--num_fewshot", num_fewshot),
        arguments.parse_limit("--limit", limit),
        parse_pairs("--metadata", metadata),
    )
    flags = studies.ModelEntry(
        model=model,
        model_args=parse_pairs("--model_args", model_args, device=device, batch_size=batch_size),
        name=name,
        revisions=parse_words("--revisions", revisions),
        step=None if step is None else int(step),
    )
    chosen = studies.read_presets(parse_words("The preset", presets), overrides.datasets)
    given = [flags.model_args, overrides.metadata, *(preset.model_dump() for preset in chosen)]
    with fit_for_logs({"given": given}):
        jobs_of(chosen, overrides)  # refuses a mistyped name before the slow imports

        from icl_tasks.harness.registration import register
        from icl_tasks.study.model import ChatFlags
        from icl_tasks.study.model_list import by_condition, models_of

        register()
        chat = ChatFlags(apply_chat_template, fewshot_as_multiturn is not False, system_instruction)
        work = []
        for spec, to_run in models_of(chosen, flags, chat):
            settled = studies.as_published(to_run, spec.model_type) if as_published else to_run
            if spec.back_end in CHAT_ONLY:
                settled = list(map(studies.for_text_only, settled))
            work += by_condition(spec, settled, jobs_of(settled, overrides), flags)

        from icl_tasks.study.running import run_in_turn  # which imports torch
        from icl_tasks.study.within import run_within

        run = partial(run_within, points=float(within)) if within else run_in_turn
        return (_run or run)(work, Path(output_path).expanduser(), dry_run=dry_run)
