"""The parameter that stands for a table in a model, and holds the table's gradient.

Its `grad` is an ordinary dense tensor with one row for each id that has been looked up, repeats
summed. So whatever works on `grad` (clipping, GradScaler, zero_grad) covers the table unchanged.
PyTorch wants a parameter to have its gradient's shape, so the stand-in is one row of NaN, repeated
as often as needed without taking memory.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

import paramd


def new_stand_in(width: int, device: Any, dtype: torch.dtype | None) -> nn.Parameter:
    return nn.Parameter(torch.full((1, width), math.nan, device=device, dtype=dtype))


def was_written(stand_in: Tensor) -> bool:
    return not stand_in.is_meta and not bool(stand_in.isnan().all())


class RowGradient:
    """Keeps track of the ids that the rows of a stand-in's `grad` belong to."""

    def __init__(self, stand_in: Tensor, padding_id: int | None) -> None:
        self._stand_in = stand_in
        self._padding_id = padding_id
        self._ids = torch.empty(0, dtype=torch.int64)
        self._was_nonzero = False

    def track(self, ids: Tensor, rows: Tensor) -> Tensor:
        """Returns the rows of these sorted, distinct ids, such that their gradient ends up here."""
        tracked: Tensor = _Track.apply(self._stand_in, rows, ids, self)
        return tracked

    def current(self) -> tuple[Tensor, Tensor] | None:
        """The ids, on the CPU, and their gradient."""
        grad = self._stand_in.grad
        if grad is None:
            return None
        # After zero_grad(set_to_none=False), a lazy rule must not take the old rows for named ones.
        if self._was_nonzero and not grad.any():
            return self._ids[:0], grad[:0]
        return self._ids, grad[: len(self._ids)]

    def add(self, ids: Tensor, grad: Tensor) -> None:
        if self._padding_id is not None:
            trained = ids != self._padding_id
            ids, grad = ids[trained], grad[trained]
        if earlier := self.current():
            ids, grad = torch.cat([earlier[0], ids]), torch.cat([earlier[1], grad])
        self._ids, positions = torch.unique(ids, return_inverse=True)
        # At least one row, since PyTorch has no maximum norm of an empty tensor.
        merged = grad.new_zeros(max(len(self._ids), 1), grad.shape[1])
        merged.index_add_(0, positions.to(grad.device), grad)
        self._was_nonzero = bool(merged.any())
        self._stand_in.data = merged.new_full((1, grad.shape[1]), math.nan).expand_as(merged)
        self._stand_in.grad = merged


def _refuse_autograd_grad(accumulator: Any) -> None:
    """A pass that only asks for the gradient must not change `grad`, and has no ids to go with it.

    PyTorch shows such a pass only by refusing to say whether it will run a leaf's accumulator.
    """
    try:
        torch._C._will_engine_execute_node(accumulator)
    except RuntimeError:
        raise paramd.InvalidError(
            "torch.autograd.grad cannot return the gradient of a table on the servers: leave its "
            "weight out of the inputs, or call backward() and read its grad"
        ) from None


class _Track(torch.autograd.Function):
    """Makes pulled rows depend on the stand-in, so that backward passes reach them."""

    @staticmethod
    def forward(
        ctx: Any, stand_in: Tensor, rows: Tensor, ids: Tensor, owner: RowGradient
    ) -> Tensor:
        ctx.ids, ctx.owner = ids, owner
        return rows.view_as(rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, None, None, None]:
        _refuse_autograd_grad(ctx.next_functions[0][0])
        ctx.owner.add(ctx.ids, grads[0].detach())
        return None, None, None, None
