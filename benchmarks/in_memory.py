"""A tokenizer, models and task runs that need no download."""

import io
import re
from contextlib import redirect_stderr
from functools import cache
from typing import Any

import torch
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from icl_tasks.data.spec import BUNDLE

END, UNKNOWN = "<end>", "<unknown>"


@cache
def words() -> list[str]:
    """The words of the bundled `sample` dataset, its labels and its templates."""
    files = [BUNDLE / "sample.yaml", *(BUNDLE / "sample").glob("*.tsv")]
    text = " ".join(file.read_text("utf-8") for file in files)
    return sorted(set(re.findall(r"[A-Za-z]+", text)))


@cache
def tokenizer() -> Any:
    """Has a token for each of `words`, so that a generated text gives its tokens back."""
    vocabulary = {word: index for index, word in enumerate([END, UNKNOWN, "\n", *words()])}
    inner = Tokenizer(models.WordLevel(vocabulary, UNKNOWN))
    inner.pre_tokenizer = pre_tokenizers.Split(Regex(r"\w+|[^\w ]"), "removed", invert=True)
    return PreTrainedTokenizerFast(tokenizer_object=inner, bos_token=END, eos_token=END)


def random_model(
    model_type: str, settings: dict[str, Any], device: torch.device, dtype: torch.dtype
) -> Any:
    """Draws a model's weights straight on the device."""
    common = {"vocab_size": len(tokenizer()), "bos_token_id": 0, "eos_token_id": 0}
    config = AutoConfig.for_model(model_type, **common | settings)
    torch.manual_seed(0)
    with device:
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def load_task(lm: HFLM, name: str, k: int, **settings: Any) -> Any:
    metadata = {"pretrained": lm.model, "tokenizer": tokenizer(), **settings}
    loaded = TaskManager(include_defaults=False, metadata=metadata).load(name)
    loaded["tasks"][name].set_config("num_fewshot", k)
    return loaded


def samples_of(lm: HFLM, loaded: Any, limit: int) -> list[dict[str, Any]]:
    """Runs the task that `load_task` gave, and returns what `--log_samples` would write."""
    with redirect_stderr(io.StringIO()):  # progress bars would cut through the tables
        results: Any = evaluate(lm=lm, task_dict=loaded, limit=limit)
    (samples,) = results["samples"].values()
    return list(samples)


def option_scores(samples: list[dict[str, Any]]) -> torch.Tensor:
    return torch.tensor([score for sample in samples for score, _ in sample["filtered_resps"]])
