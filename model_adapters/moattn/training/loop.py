"""Trains one model, on one device or on several processes.

A step's batch, dropout and learning rate follow from the seed and the step's number alone. So twins
get the same ones, and the weights and Adam's state are all that a resumed run needs.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from tqdm import tqdm

from icl_tasks.errors import IclError, brief
from icl_tasks.files import staged
from model_adapters.loading import PATIENCE, join_cpu_processes
from model_adapters.moattn.learned import PARAMETERS
from model_adapters.moattn.training.corpus import TokenIds, TokenisedCorpus
from model_adapters.moattn.training.folder import Twin
from model_adapters.moattn.training.recipe import Recipe

SECONDS_BETWEEN_SAVES = 30.0
_TRAINING_PER_SAVING = 20  # saves grow rarer where they are slow
_STEPS_TO_RECOVER = 20


@contextmanager
def without_denormals() -> Iterator[None]:
    """Has a CPU take denormal numbers for 0. Sharp attention fills its backward pass with them.

    The mode is a thread's own, and torch's workers inherit it as they start. So enter it first.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class Machine:
    """Where this process trains: on `device`, or else on its own GPU if there is one."""

    def __init__(self, device: str | None, batch_size: int) -> None:
        try:
            torch.ones(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise IclError(
                f"Cannot use --device {device} ({brief(error)}). Give cpu or cuda, or leave it out."
            ) from None
        join_cpu_processes(device)
        processes: Any = PartialState(timeout=PATIENCE)  # the others wait while one tokenises
        chosen = device if device and processes.num_processes == 1 else processes.device
        self.processes, self.device = processes, torch.device(chosen)
        self.batch_size = batch_size
        """Windows in one forward pass of one process."""

    @property
    def precision(self) -> torch.dtype:
        """The forward pass's dtype. Weights, gradients and Adam's state are always float32."""
        if self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float32

    def passes(self, batch: int) -> list[range]:
        """This process's share of a batch's rows. It may have none."""
        rows = range(self.processes.process_index, batch, self.processes.num_processes)
        return [rows[i : i + self.batch_size] for i in range(0, len(rows), self.batch_size)]

    def add_up(self, values: torch.Tensor) -> None:
        """Sums `values` over the processes, in place."""
        if self.processes.num_processes > 1:
            torch.distributed.all_reduce(values)


def summed_loss(model: Any, windows: TokenIds) -> torch.Tensor:
    """The negative log-likelihood of all but the first token of each window."""
    tokens = torch.from_numpy(windows.astype(np.int64)).to(model.device)
    logits = model(tokens[:, :-1], use_cache=False).logits
    targets = tokens[:, 1:].flatten()
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum")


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
        # Weight decay would pull the learned form to decays of 0.5, and to no momentum.
        named = model.named_parameters()
        decays = {w: w.ndim > 1 and name.rpartition(".")[2] not in PARAMETERS for name, w in named}
        self._optimiser = torch.optim.AdamW(
            [
                {"params": [w for w in weights if decays[w]], "weight_decay": recipe.weight_decay},
                {"params": [w for w in weights if not decays[w]], "weight_decay": 0},
            ],
            betas=recipe.betas,
            eps=recipe.epsilon,
            fused=machine.device.type in ("cpu", "cuda"),
        )

    def train(self, corpus: TokenisedCorpus, twin: Twin) -> None:
        """Takes all of the recipe's steps, or those after the twin's checkpoint if it has one."""
        if twin.checkpoint.exists():
            self.restore(twin.checkpoint)
        done, steps = len(self.losses), self.recipe.steps
        leads, due = self.machine.processes.is_main_process, monotonic() + SECONDS_BETWEEN_SAVES
        with tqdm(desc=twin.name, initial=done, total=steps, unit="step", disable=not leads) as bar:
            for step in range(done, steps):
                self.step(corpus.batch(self.recipe, twin.seed, step), twin.seed)
                self._check_loss(twin, vocabulary=len(corpus.tokenizer))
                bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                bar.update()
                if leads and step + 1 < steps and (start := monotonic()) >= due:
                    self.save(twin.checkpoint)
                    end = monotonic()
                    due = end + max(SECONDS_BETWEEN_SAVES, _TRAINING_PER_SAVING * (end - start))

    def step(self, batch: TokenIds, seed: int) -> None:
        """Takes one step of Adam. Every process is given the whole batch, and runs its share."""
        self._gradients.zero_()
        device, precision = self.machine.device, self.machine.precision
        loss = torch.zeros((), device=device)
        for rows in self.machine.passes(len(batch)):
            draws = np.random.SeedSequence([seed, len(self.losses), rows[0]])
            torch.manual_seed(int(draws.generate_state(1)[0]))
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
                share = summed_loss(self.model, batch[rows]) / batch[:, 1:].size
            torch.autograd.backward(share)
            loss += share.detach()
        self.machine.add_up(self._gradients)
        self.machine.add_up(loss)
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.clip)
        for group in self._optimiser.param_groups:
            group["lr"] = self.recipe.rate_at(len(self.losses))
        self._optimiser.step()
        self.losses.append(loss.item() if norm.isfinite() else math.nan)

    def _check_loss(self, twin: Twin, vocabulary: int) -> None:
        """Refuses a loss that stays well above both its start and that of a blind guess."""
        losses, ceiling = self.losses, 1.25 * max(self.losses[0], math.log(vocabulary))
        latest = losses[-1 if len(losses) == self.recipe.steps else -_STEPS_TO_RECOVER :]
        if not math.isfinite(losses[-1]) or min(latest) > ceiling:
            raise IclError(
                f"{twin.name} has diverged: its loss went from {losses[0]:.3g} to {losses[-1]:.3g} "
                f"by step {len(losses)}. Lower learning_rate, or raise warmup, in a new folder."
            )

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
