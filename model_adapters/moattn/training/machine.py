"""The device and the processes that train, as accelerate has set them up."""

from dataclasses import dataclass
from typing import Any

import torch
from accelerate import PartialState

from icl_tasks.errors import IclError, brief
from model_adapters.processes import PATIENCE, join_cpu_processes


@dataclass(frozen=True)
class Machine:
    """Where this process trains, and how many windows it takes at a time."""

    processes: Any
    """accelerate's `PartialState`."""
    device: torch.device
    batch_size: int
    """Windows in one forward pass of one process."""

    @property
    def precision(self) -> torch.dtype:
        """The forward pass's dtype. Weights, gradients and Adam's state are always float32."""
        if self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float32

    def autocast(self) -> torch.autocast:
        mixed = self.precision == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=mixed)

    def passes(self, batch: int) -> list[range]:
        """This process's share of a batch's rows. It may have none."""
        own = range(self.processes.process_index, batch, self.processes.num_processes)
        return [own[i : i + self.batch_size] for i in range(0, len(own), self.batch_size)]

    def add_up(self, values: torch.Tensor) -> None:
        """Sums `values` over the processes, in place."""
        if self.processes.num_processes > 1:
            torch.distributed.all_reduce(values)


def find_machine(device: str | None, batch_size: int) -> Machine:
    """Sets up on `device`, or else on the GPU if there is one. Each process takes its own."""
    if device is not None:
        try:
            torch.ones(1, device=device).item()
        except (RuntimeError, AssertionError, ImportError) as error:
            raise IclError(
                f"Cannot use --device {device} ({brief(error)}). Give cpu or cuda, or leave it out."
            ) from None
    join_cpu_processes(device)
    processes: Any = PartialState(timeout=PATIENCE)  # the others wait while the first tokenises
    chosen = device if device and processes.num_processes == 1 else processes.device
    return Machine(processes, torch.device(chosen), batch_size)
