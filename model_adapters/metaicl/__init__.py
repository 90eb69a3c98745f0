"""`--model metaicl`: a base model's configuration and tokenizer, with a checkpoint's weights."""

from pathlib import Path
from typing import Any

import torch
from lm_eval.api.instance import Instance
from transformers import GPT2LMHeadModel

from icl_tasks.errors import IclError
from icl_tasks.harness import metaicl
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.metaicl.checkpoint import load_weights, locate

_OTHER_WEIGHTS = ("autogptq", "gptqmodel", "gguf_file", "delta")


class MetaIclLM(SharedPrefixLM):
    """Scores a MetaICL checkpoint, with `hf-icl`'s arguments and three of its own.

    `pretrained` is the base model, whose weights are never read. `checkpoint` is a published name
    or a file. `setting` chooses among the published checkpoints of that name. For a file, `method`
    and `setting` say which of them it is.
    """

    def __init__(
        self,
        pretrained: str | Path | None = None,
        *,
        checkpoint: str | Path | None = None,
        method: str | None = None,
        setting: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.checkpoint = metaicl.parse_checkpoint(checkpoint, method, setting)
        if not isinstance(pretrained, str | Path | None):  # hf would score it as it is
            raise IclError(
                "pretrained must be the name or folder of the base model, not a "
                f"{type(pretrained).__name__}. To score a loaded model, use hf-icl."
            )
        if clashing := [key for key in _OTHER_WEIGHTS if kwargs.get(key)]:
            raise IclError(f"metaicl takes its weights from checkpoint=. Leave out {clashing[0]}=.")
        super().__init__(str(pretrained or metaicl.BASE_MODEL), **kwargs)

    def _create_model(self, pretrained: str, *args: Any, **kwargs: Any) -> None:
        if self.config.model_type != "gpt2":
            raise IclError(
                f"pretrained={pretrained} is a {self.config.model_type} model, and MetaICL "
                "checkpoints are GPT-2. Leave out pretrained=, or name a GPT-2."
            )
        weights, self._sha256 = load_weights(locate(self.checkpoint), self.config)
        kwargs["dtype"] = kwargs["dtype"] or self._default_dtype()
        if kwargs["dtype"] == "auto":  # the base model's, whatever the file's is
            kwargs["dtype"] = self.config.dtype or torch.float32
        # Only a concrete class takes a state dict, and only in place of a name.
        builder: Any = GPT2LMHeadModel
        no_name: Any = None
        self.AUTO_MODEL_CLASS = builder
        super()._create_model(no_name, *args, config=self.config, state_dict=weights, **kwargs)
        self._model.name_or_path = self.checkpoint.name

    @property
    def task_arguments(self) -> dict[str, Any]:
        """What a task reads in the model's arguments, for a run on this object."""
        return {
            "pretrained": self.pretrained,
            "checkpoint": self.checkpoint.name,
            "method": self.checkpoint.method,
            "setting": self.checkpoint.setting,
        }

    def loglikelihood(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        # A task warns by itself, unless its caller kept the model's arguments from it.
        for task in dict.fromkeys(getattr(request, "task", None) for request in requests):
            if task:
                metaicl.warn_of_misuse(self.checkpoint, task)
        return super().loglikelihood(requests, disable_tqdm)

    def get_model_info(self) -> dict[str, Any]:
        trained_on = metaicl.TRAINED_ON.get(self.checkpoint.setting or "")
        return {
            **super().get_model_info(),
            **self.checkpoint.describe(),
            "metaicl_sha256": self._sha256,
            "metaicl_trained_on": trained_on and list(trained_on),
        }
