"""Which of PyTorch's attention kernels may run."""

from contextlib import AbstractContextManager

from torch.nn.attention import SDPBackend, sdpa_kernel

_ALWAYS = [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH, SDPBackend.OVERRIDEABLE]


def safe_kernels(*, expanded_keys: bool = False) -> AbstractContextManager[object]:
    """Makes a `with` block without cuDNN's kernel, which plans anew for each length of input.

    `expanded_keys` says that heads may share keys through a stride of 0. That also rules out the
    memory-efficient kernel: under a mask, that of torch 2.13 then gets a query wrong on CUDA
    (https://github.com/pytorch/pytorch/issues/191937).
    """
    return sdpa_kernel(_ALWAYS if expanded_keys else [*_ALWAYS, SDPBackend.EFFICIENT_ATTENTION])
