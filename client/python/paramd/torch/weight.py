"""A table's `weight`: a parameter of the table's shape, whose values stay where they are."""

import copy
from typing import Any, Self, SupportsIndex

import torch
from torch import Tensor

import paramd

from .lazy_tensor import LazyTensor, Operator
from .row_tensor import NO_IDS, Rows, RowTensor, named_rows
from .source import Init, Source

aten = torch.ops.aten

# A smaller table is initialized here, and so gets the very numbers that PyTorch would draw.
_SERVER_INIT_ELEMENTS = 1 << 20

_LIKE = {aten.empty_like, aten.full_like, aten.ones_like, aten.zeros_like}


class TableWeight(LazyTensor):
    """A keyed table's has the shape of one row."""

    source: Source
    _is_param = False  # by which PyTorch takes a subclass for a Parameter

    @classmethod
    def of(cls, source: Source) -> Self:
        weight = cls._wrap((source.count or 1, source.width), source.dtype, source.device)
        weight.source = source
        return weight

    def whole(self) -> Tensor:
        return self.source.whole()

    def written(self) -> None:
        self.source.flush()

    @property
    def data(self) -> Tensor:
        return self.of(self.source)

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, TableWeight) and values.source is self.source:
            return
        if (
            self.source.count
            and values.shape[1:] == self.shape[1:]
            and 0 < len(values) != len(self)
        ):
            self.resize(len(values), values.detach())  # as resize_token_embeddings does
            return
        if values.shape != self.shape:
            raise paramd.InvalidError(
                f"a paramd table of {tuple(self.shape)} cannot become {tuple(values.shape)}: "
                "change a copy from paramd.torch.to_plain, and convert that"
            )
        self.source.detach_views()
        self.data.copy_(values.detach())

    def resize(self, count: int, values: Tensor | None = None) -> None:
        """In place, so that optimizers and tied modules keep it. A gradient gets rows of zeros."""
        grad = self.grad
        with torch.no_grad():
            self.source.resize(count, values)
        self.grad = None
        # Autograd remembers a parameter's shape until its dtype changes.
        for dtype in torch.complex64, self.source.dtype:
            like = self._wrap((count, self.source.width), dtype, self.source.device)
            Tensor.data.__set__(self, like)  # type: ignore[attr-defined]
        if grad is not None:
            ids, rows = grad.named() if isinstance(grad, RowTensor) else named_rows(grad.to_dense())
            self.grad = RowTensor.from_named(count, ids[ids < count], rows[ids < count])

    def moved(self, dtype: torch.dtype, device: torch.device) -> "TableWeight":
        """As Module.to moves a parameter: in place, so that optimizers keep it, if it can."""
        was_meta, grad = self.is_meta, self.grad
        self.source.move(dtype, device)
        self.grad = None
        if was_meta != (device.type == "meta"):
            return new_weight(self.source, self.requires_grad)
        Tensor.data.__set__(self, self.of(self.source))  # type: ignore[attr-defined]
        self.grad = None if grad is None else grad.to(device, dtype)
        return self

    @classmethod
    def shortcut(cls, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        weight = args[0] if args else None
        if not isinstance(weight, TableWeight):
            return NotImplemented
        source = weight.source
        if operator in (aten.detach.default, aten.alias.default):
            return cls.of(source)
        is_large = source.count is None or weight.numel() > _SERVER_INIT_ELEMENTS
        if is_large and operator.overloadpacket in _LIKE:  # such as an optimizer's first state
            row = torch.empty(1, source.width, dtype=source.dtype, device=source.device)
            return RowTensor.of(Rows(source.count, NO_IDS, operator(row, *args[1:], **kwargs)))
        if operator is aten.copy_.default and source.count and args[1].shape == weight.shape:
            if not (source.is_bound or source.fits_window):
                source.load(None, args[1])
                return weight
        elif is_large and not source.is_bound and (init := _init_of(operator, args)) is not None:
            source.start_from(init)
            return weight
        return NotImplemented

    def _refuse_if_attached(self) -> None:
        if self.source.table is not None:
            raise TypeError(
                f"{self.source.table.name} is on paramd's servers, so its model cannot be copied "
                "or pickled. paramd.torch.to_plain(model) gives a copy that can. For a moving "
                "average of the weights, give the optimizer's group the option `average`"
            )
        self.source.settle()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not self._is_param:
            return super().__deepcopy__(memo)
        self._refuse_if_attached()
        return new_weight(copy.deepcopy(self.source, memo), self.requires_grad)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not self._is_param:
            return super().__reduce_ex__(protocol)
        self._refuse_if_attached()
        return new_weight, (self.source, self.requires_grad)


def new_weight(source: Source, requires_grad: bool) -> TableWeight:
    weight = TableWeight.of(source).requires_grad_(requires_grad)
    assert isinstance(weight, TableWeight)
    weight._is_param = True
    return weight


def _init_of(operator: Operator, args: tuple[Any, ...]) -> Init | None:
    """What the servers can draw in place of an operator of nn.init."""
    numbers = args[1:]
    if operator is aten.normal_.default:
        return paramd.Normal(*numbers, *(0.0, 1.0)[len(numbers) :])
    if operator is aten.uniform_.default:
        return paramd.Uniform(*numbers, *(0.0, 1.0)[len(numbers) :])
    if operator is aten.fill_.Scalar:
        return float(numbers[0])
    return 0.0 if operator is aten.zero_.default else None
