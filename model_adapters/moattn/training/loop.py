"""Trains one model.

A step's batch, dropout and learning rate follow from the seed and the step's number alone. So twins
get the same ones, and the weights and Adam's state are all that a resumed run needs.
"""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from icl_tasks.errors import IclError, brief
from icl_tasks.files import staged
from model_adapters.moattn.learned import PARAMETERS
from model_adapters.moattn.training.corpus import TokenIds, TokenisedCorpus
from model_adapters.moattn.training.folder import Twin
from model_adapters.moattn.training.machine import Machine
from model_adapters.moattn.training.recipe import Recipe

SECONDS_BETWEEN_SAVES = 30.0
_TRAINING_PER_SAVING = 20  # saves grow rarer where they are slow
_STEPS_TO_RECOVER = 20


def summed_loss(model: Any, windows: TokenIds) -> torch.Tensor:
    """The negative log-likelihood of all but the first token of each window."""
    tokens = torch.from_numpy(windows.astype(np.int64)).to(model.device)
    logits = model(tokens[:, :-1], use_cache=False).logits
    targets = tokens[:, 1:].flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum")


def _takes_weight_decay(name: str, weight: torch.Tensor) -> bool:
    """True of matrices. It would pull the learned form to decays of 0.5, and to no momentum."""
    return weight.ndim > 1 and name.rpartition(".")[2] not in PARAMETERS


class Learner:
    """A model with its optimiser, and the loss of each step so far."""

    def __init__(self, model: Any, recipe: Recipe, machine: Machine) -> None:
        self.model, self.recipe, self.machine = model.to(machine.device).train(), recipe, machine
        self.losses: list[float] = []
        weights = list(model.parameters())
        # One buffer for all gradients lets the processes add them up in one call. Unlike
        # DistributedDataParallel's buckets it takes uneven shares, and is the same after a restart.
        sizes = [weight.numel() for weight in weights]
        self._gradients = torch.zeros(sum(sizes), device=machine.device)
        for weight, gradient in zip(weights, torch.split(self._gradients, sizes), strict=True):
            weight.grad = gradient.view_as(weight)
        decays = {w: _takes_weight_decay(name, w) for name, w in model.named_parameters()}
        self._optimiser = torch.optim.AdamW(
            [
                {"params": [w for w in weights if decays[w]], "weight_decay": recipe.weight_decay},
                {"params": [w for w in weights if not decays[w]], "weight_decay": 0},
            ],
            betas=recipe.betas,
            eps=recipe.epsilon,
            fused=machine.device.type in ("cpu", "cuda"),
        )

    def step(self, batch: TokenIds, seed: int) -> None:
        """Takes one step of Adam. Every process is given the whole batch, and runs its share."""
        self._gradients.zero_()
        loss = torch.zeros((), device=self.machine.device)
        for rows in self.machine.passes(len(batch)):
            draws = np.random.SeedSequence([seed, len(self.losses), rows[0]])
            torch.manual_seed(int(draws.generate_state(1)[0]))
            loss += self._backward(batch[rows], batch[:, 1:].size)
        self.machine.add_up(self._gradients)
        self.machine.add_up(loss)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        for group in self._optimiser.param_groups:
            group["lr"] = self.recipe.rate_at(len(self.losses))
        self._optimiser.step()
        self.losses.append(loss.item() if norm.isfinite() else math.nan)

    def _backward(self, windows: TokenIds, targets: int) -> torch.Tensor:
        with self.machine.autocast():
            loss = summed_loss(self.model, windows) / targets
        torch.autograd.backward(loss)
        return loss.detach()

    def save(self, path: Path) -> None:
        state = self.model.state_dict(), self._optimiser.state_dict(), self.losses
        with staged(path, RuntimeError) as part:  # how torch reports a full disk
            torch.save(state, part)

    def restore(self, path: Path) -> None:
        try:
            weights, moments, self.losses = torch.load(path, "cpu", weights_only=True)
        except Exception as error:
            raise IclError(
                f"Cannot read {path} ({brief(error)}). Delete it to train that model anew."
            ) from None
        self.model.load_state_dict(weights)
        self._optimiser.load_state_dict(moments)


@dataclass(frozen=True)
class Training:
    """Trains each twin on the same recipe, corpus and machine."""

    recipe: Recipe
    corpus: TokenisedCorpus
    machine: Machine

    def run(self, model: Any, twin: Twin, checkpoint: Path) -> list[float]:
        """Trains `model` in place, from the checkpoint if there is one. Returns the losses."""
        learner = Learner(model, self.recipe, self.machine)
        leads = self.machine.processes.is_main_process
        if checkpoint.exists():
            learner.restore(checkpoint)
        done, steps = len(learner.losses), self.recipe.steps
        due = time.monotonic() + SECONDS_BETWEEN_SAVES
        with tqdm(desc=twin.name, initial=done, total=steps, unit="step", disable=not leads) as bar:
            for step in range(done, steps):
                learner.step(self.corpus.batch(self.recipe, twin.seed, step), twin.seed)
                self._check(learner.losses, twin)
                bar.set_postfix_str(f"loss {learner.losses[-1]:.3f}", refresh=False)
                bar.update()
                if leads and step + 1 < steps and time.monotonic() >= due:
                    due = _saved(learner, checkpoint)
        return learner.losses

    def _check(self, losses: list[float], twin: Twin) -> None:
        """Refuses a loss that stays well above both its start and that of a blind guess."""
        ceiling = 1.25 * max(losses[0], math.log(len(self.corpus.tokenizer)))
        latest = losses[-1 if len(losses) == self.recipe.steps else -_STEPS_TO_RECOVER :]
        if not math.isfinite(losses[-1]) or min(latest) > ceiling:
            raise IclError(
                f"{twin.name} has diverged: its loss went from {losses[0]:.3g} to {losses[-1]:.3g} "
                f"by step {len(losses)}. Lower learning_rate, or raise warmup, in a new folder."
            )


def _saved(learner: Learner, checkpoint: Path) -> float:
    """Saves a checkpoint, and returns when the next is due."""
    start = time.monotonic()
    learner.save(checkpoint)
    end = time.monotonic()
    return end + max(SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * (end - start))
