"""Tables beside DistributedDataParallel, which averages the gradients of the rest of the model."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

import paramd

from .row_tensor import RowTensor, named_rows
from .weight import TableWeight

_IGNORED = "_ddp_params_and_buffers_to_ignore"
_OURS = "_paramd_ignored"  # those of them that are tables


def has_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def keep_from_ddp(model: nn.Module, former: bool = False) -> None:
    """Tells a later DDP around this module to leave its tables alone, or takes that back."""
    ours = vars(model).pop(_OURS, ())
    others = [name for name in vars(model).pop(_IGNORED, ()) if name not in ours]
    named = () if former else model.named_parameters(remove_duplicate=False)
    tables = [name for name, each in named if isinstance(each, TableWeight)]
    if tables:
        vars(model)[_OURS] = tables
    if tables or others:
        vars(model)[_IGNORED] = others + tables


def averaged_by_ddp() -> set[Tensor]:
    """The parameters of every DDP. Frameworks wrap a model unasked, and it has no way to tell."""
    if not has_process_group():
        return set()
    wrappers = (
        each for each in gc.get_objects() if issubclass(type(each), DistributedDataParallel)
    )
    return {each for ddp in wrappers for each in vars(ddp).get("_module_parameters", ())}


def after_gradient(parameter: Tensor, hook: Callable[[Any], None]) -> Any:
    """A frozen tensor takes no hook, but keeps one for when it is unfrozen. Gives its handle."""
    requires_grad = parameter.requires_grad
    handle = parameter.requires_grad_().register_post_accumulate_grad_hook(hook)  # type: ignore[no-untyped-call]
    parameter.requires_grad_(requires_grad)
    return handle


class GradientAverage:
    """Gives every rank the mean of the tables' gradients at the end of each backward pass.

    Clipping and GradScaler read them. If the ranks saw their own, they would scale the dense
    gradient differently, and their dense weights would drift apart.
    """

    def __init__(self, rank: int, size: int, weights: Callable[[], list[TableWeight]]) -> None:
        if not has_process_group() or distributed.get_world_size() != size:
            raise paramd.InvalidError(
                f"paramd's hybrid mode needs a process group of its {size} workers: call "
                "torch.distributed.init_process_group before making the Optimizer"
            )
        self._rank, self._size, self._weights = rank, size, weights
        self._group: Any = distributed.new_group(backend="gloo")  # apart from DDP's own messages
        self._backward_pass = -1

    def watch(self, model: nn.Module, resources: ExitStack) -> None:
        """The dense parameters too, since a rank that looks nothing up must still take part."""
        for parameter in model.parameters():
            if parameter.is_floating_point():
                resources.enter_context(after_gradient(parameter, self._schedule))

    def _schedule(self, _: Tensor) -> None:
        if (current := torch._C._current_graph_task_id()) != self._backward_pass:
            self._backward_pass = current
            torch.autograd.Variable._execution_engine.queue_callback(self._average)

    def share(self, ids: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
        """This rank's part of the mean, such that the servers' mean of all parts is the whole."""
        own = ids % self._size == self._rank
        return ids[own], grad[own] * self._size

    @torch.no_grad()
    def _average(self) -> None:
        weights = self._weights()
        ranks: list[Any] = [None] * self._size
        distributed.all_gather_object(ranks, [_rows_of(w.grad) for w in weights], self._group)
        for weight, *given in zip(weights, *ranks, strict=True):
            if parts := [part for part in given if part is not None]:
                ids, grads = (torch.cat(each) for each in zip(*parts, strict=True))
                grads = grads.to(weight.device) / self._size
                weight.grad = RowTensor.from_repeated(weight.source.count, ids, grads)


def _rows_of(grad: Tensor | None) -> tuple[Tensor, Tensor] | None:
    if grad is None:
        return None
    ids, rows = grad.named() if isinstance(grad, RowTensor) else named_rows(grad)
    return ids, rows.cpu()
