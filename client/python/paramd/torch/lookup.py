"""Pulls a table's rows, such that autograd gives their gradient to the table's weight.

Both kinds of lookup return a small table, the place of each id in it, and that of the padding row.
PyTorch's own operator then runs on those, so the modes and the checks are PyTorch's.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

import paramd

from .row_tensor import RowTensor
from .source import Source
from .weight import TableWeight

SmallTable = tuple[Tensor, Tensor, int | None]


# A compiled model that cannot use the operators below breaks its graph here.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def look_up(weight: Tensor, ids: Tensor, padding_id: int | None) -> SmallTable:
    if not isinstance(weight, TableWeight):  # as under torch.func.functional_call
        return weight, ids, padding_id
    table = weight.source.attached()
    if table.parameter is not weight:
        raise paramd.InvalidError(f"{table.name} was replaced after its Worker was made")
    distinct, positions = table.distinct(ids)
    padding = None
    if padding_id is not None and padding_id in distinct:
        padding = int(torch.searchsorted(distinct, padding_id))
    rows = _Track.apply(weight, table.rows(distinct), distinct, padding, weight.source)
    index_dtype = torch.int32 if ids.dtype == torch.int32 else torch.int64
    return rows, positions.to(weight.device, index_dtype), padding


class _Track(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, rows: Tensor, ids: Tensor, padding: int | None, source: Source
    ) -> Tensor:
        ctx.ids, ctx.padding, ctx.source = ids, padding, source
        return rows.view_as(rows)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None, None]:
        ids, grad, source = ctx.ids, grads[0], ctx.source
        if ctx.padding is not None:
            ids, grad = (torch.cat([t[: ctx.padding], t[ctx.padding + 1 :]]) for t in (ids, grad))
        if not (torch.is_grad_enabled() and grad.requires_grad):
            return RowTensor.from_named(source.count, ids, grad), None, None, None, None
        if not source.fits_window:
            raise paramd.InvalidError(
                "create_graph needs a table's whole gradient, which this paramd table is too large "
                "for: ask torch.autograd.grad for the other inputs alone"
            )
        whole = grad.new_zeros(source.count, source.width).index_add(0, ids.to(grad.device), grad)
        return whole, None, None, None, None


class Anchor:
    """A compiler cannot trace a table's weight, so a graph takes this plain tensor in its place.

    The backward operator leaves the gradient here, and the tensor's hook passes it on.
    """

    def __init__(self, weight: TableWeight) -> None:
        self.weight = weight
        self._pending: list[tuple[Tensor, Tensor]] = []
        self._backward_pass = -1
        with torch.inference_mode(False):
            self.tensor = torch.zeros(1, dtype=weight.dtype, device=weight.device)
            self.tensor.requires_grad_().register_post_accumulate_grad_hook(_pass_on)  # type: ignore[no-untyped-call]
        _ANCHORS[self.tensor.data_ptr()] = self

    def pending(self) -> list[tuple[Tensor, Tensor]]:
        """Of this backward pass. One of torch.autograd.grad leaves its own behind."""
        if (current := torch._C._current_graph_task_id()) != self._backward_pass:
            self._pending, self._backward_pass = [], current
        return self._pending


_ANCHORS: weakref.WeakValueDictionary[int, Anchor] = weakref.WeakValueDictionary()


def _pass_on(tensor: Tensor) -> None:
    anchor = _ANCHORS[tensor.data_ptr()]
    pending, tensor.grad = anchor.pending().copy(), None
    anchor.pending().clear()
    if pending and anchor.weight.requires_grad:
        ids, grads = (torch.cat(each) for each in zip(*pending, strict=True))
        grad = RowTensor.from_repeated(anchor.weight.source.count, ids, grads)
        torch.autograd.backward(anchor.weight, grad)


@torch.library.custom_op("paramd::look_up", mutates_args=())
def _look_up(anchor: Tensor, ids: Tensor, width: int, padding_id: int | None) -> Tensor:
    table = _ANCHORS[anchor.data_ptr()].weight.source.attached()
    distinct, positions = table.distinct(ids)
    return table.rows(distinct)[positions.to(anchor.device)]


@_look_up.register_fake
def _(anchor: Tensor, ids: Tensor, width: int, padding_id: int | None) -> Tensor:
    return anchor.new_empty(ids.shape[0], width)


@torch.library.custom_op("paramd::look_up_backward", mutates_args=())
def _look_up_backward(anchor: Tensor, ids: Tensor, grad: Tensor, padding_id: int | None) -> Tensor:
    ids = (ids.view(torch.int64) if ids.dtype == torch.uint64 else ids).to("cpu", torch.int64)
    trained = torch.ones_like(ids, dtype=torch.bool) if padding_id is None else ids != padding_id
    _ANCHORS[anchor.data_ptr()].pending().append((ids[trained], grad[trained]))
    return torch.zeros_like(anchor)


@_look_up_backward.register_fake
def _(anchor: Tensor, ids: Tensor, grad: Tensor, padding_id: int | None) -> Tensor:
    return torch.empty_like(anchor)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.padding_id = inputs[3]


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
    return _look_up_backward(*ctx.saved_tensors, grad, ctx.padding_id), None, None, None


_look_up.register_autograd(_differentiate, setup_context=_remember)


def look_up_in_graph(anchor: Tensor, ids: Tensor, width: int, padding_id: int | None) -> SmallTable:
    """With a row for each id, repeats too, so that no shape depends on the values."""
    flat = ids.reshape(-1)
    index_dtype = torch.int32 if ids.dtype == torch.int32 else torch.int64
    positions = torch.arange(flat.shape[0], dtype=index_dtype, device=anchor.device).view(ids.shape)
    if padding_id is None:
        return _look_up(anchor, flat, width, None), positions, None
    rows = _look_up(anchor, torch.cat([flat.new_full((1,), padding_id), flat]), width, padding_id)
    return rows, torch.where(ids.to(anchor.device) == padding_id, 0, positions + 1), 0
