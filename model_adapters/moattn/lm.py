"""`--model moattn`: a momentum-attention model on `hf-icl`'s engine."""

import logging
from pathlib import Path
from typing import Any

from icl_tasks.errors import IclError
from icl_tasks.experiments.momentum import LEARNED, Eta
from model_adapters.architectures import without_adapter
from model_adapters.hf_icl import SharedPrefixLM
from model_adapters.moattn.config import MomentumConfig, checked_eta, config_with_eta
from model_adapters.moattn.model import MomentumModel, with_momentum

_OTHER_LOADERS = ("autogptq", "gptqmodel", "gguf_file", "delta")

_log = logging.getLogger(__name__)


class MoAttnLM(SharedPrefixLM):
    """Scores a momentum model. Takes `hf-icl`'s arguments, and `eta`, which a plain one needs."""

    def __init__(self, pretrained: Any = None, *, eta: Eta | None = None, **kwargs: Any) -> None:
        if pretrained is None:
            raise IclError("moattn needs a checkpoint. Add pretrained=FOLDER to --model_args.")
        if clashing := [key for key in _OTHER_LOADERS if kwargs.get(key)]:
            raise IclError(f"moattn cannot load a model with {clashing[0]}=. Leave it out.")
        if kwargs.pop("backend", "default") not in ("default", "causal"):
            raise IclError("A momentum model is a causal one. Leave out backend=.")
        self._asked = None if eta is None else checked_eta(eta)
        if isinstance(pretrained, str | Path):
            pretrained = str(pretrained)
        else:
            pretrained = self._from_object(pretrained)
        super().__init__(pretrained, backend="causal", **kwargs)

    def _from_object(self, model: Any) -> Any:
        """Gives the loaded model, or a copy if it needs another eta. It is never changed."""
        inner = without_adapter(model)
        trained = inner.config.eta if isinstance(inner, MomentumModel) else None
        eta = self._choose_eta(trained)
        return model if eta == trained else with_momentum(model, eta)

    def _get_config(self, pretrained: str, **kwargs: Any) -> None:
        super()._get_config(pretrained, **kwargs)
        stored = self._config
        self._config = config_with_eta(stored, 0)  # another family is the first thing to say
        self._config.eta = self._choose_eta(
            stored.eta if isinstance(stored, MomentumConfig) else None
        )

    def _create_model(self, pretrained: str, *args: Any, **kwargs: Any) -> None:
        # Given a config, transformers no longer looks among the arguments for changes to it.
        for key in kwargs.keys() - {"dtype", "torch_dtype", "quantization_config"}:
            if hasattr(self._config, key):
                setattr(self._config, key, kwargs.pop(key))
        super()._create_model(pretrained, *args, config=self._config, **kwargs)

    def _choose_eta(self, trained: Eta | None) -> Eta:
        self._trained = trained
        eta = trained if self._asked is None else self._asked
        if eta is None:
            raise IclError(
                "This model has no momentum of its own. Add eta= to --model_args, such as eta=0.5, "
                "or score it as it is with --model hf-icl."
            )
        if eta != trained:
            how = "without momentum" if trained is None else f"with eta={trained}"
            drawn = " Its decays and gains are untrained, and drawn with seed 0." * (eta == LEARNED)
            _log.warning("moattn uses eta=%s, but the model was trained %s.%s", eta, how, drawn)
        return eta

    def get_model_info(self) -> dict[str, Any]:
        etas = {"moattn_eta": self.model.config.eta, "moattn_checkpoint_eta": self._trained}
        return super().get_model_info() | etas
