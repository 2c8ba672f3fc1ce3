"""torch.unique with its inverse, which is a good part of a lookup's time."""

import numpy as np
import torch
from torch import Tensor


def unique(ids: Tensor) -> tuple[Tensor, Tensor]:
    """Where each id and its position fit one number, a vectorized sort of those does the work."""
    count = ids.numel()
    is_plain = type(ids) is Tensor and not torch._C._are_functorch_transforms_active()
    if count and ids.is_cpu and is_plain:
        flat = ids.numpy().reshape(-1).astype(np.int64)
        shift = count.bit_length()
        if not int(flat.view(np.uint64).max()) >> (63 - shift):
            packed = flat << shift | np.arange(count)
            packed.sort()
            ordered = packed >> shift
            is_first = np.ones(count, np.bool_)
            np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
            flat[packed & (1 << shift) - 1] = is_first.cumsum() - 1
            return torch.from_numpy(ordered[is_first]), torch.from_numpy(flat.reshape(ids.shape))
    distinct, positions = torch.unique(ids, return_inverse=True)
    return distinct, positions
