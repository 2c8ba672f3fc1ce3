"""Host buffers for a GPU's tensors. The GPU reaches pinned memory directly, and without waiting.

PyTorch keeps freed ones for the next step, and reuses none that a copy is still reading.
"""

import torch
from torch import Tensor

import paramd


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


def wait_for(device: torch.device) -> None:
    torch.cuda.current_stream(device).synchronize()


def start_download(tensor: Tensor) -> Tensor:
    """The result has its values after `wait_for`."""
    return empty(tuple(tensor.shape), tensor.dtype).copy_(tensor.detach(), non_blocking=True)


def for_pull(
    variable: paramd.Variable, ids: Tensor | None, device: torch.device | None
) -> Tensor | None:
    """Where to pull rows that are going to that device. None if any memory will do."""
    if device is None or not is_gpu(device):
        return None
    axes = variable.shape if ids is None else (*ids.shape, *variable.shape[1:])
    dtype = torch.float64 if variable.dtype == "float64" else torch.float32
    return empty(tuple(axis or 0 for axis in axes), dtype)
