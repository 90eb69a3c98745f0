"""Lets CPU processes split the work, which accelerate does only when told that they are CPUs."""

import os
from datetime import timedelta

import torch
from accelerate import PartialState

PATIENCE = timedelta(weeks=52)  # hf's own: one process may wait long for another


def join_cpu_processes(device: object) -> None:
    """Joins the launched CPU processes, if there are several. Call it before any `Accelerator`."""
    on_cpu = device == "cpu" or not torch.accelerator.is_available()
    if on_cpu and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        PartialState(cpu=True, timeout=PATIENCE)
