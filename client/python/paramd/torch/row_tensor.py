"""A table's gradient: a dense tensor to PyTorch, which holds only the rows that were looked up.

One more row stands for all the others. So any operator that works by element, as clipping and
GradScaler do, costs only as much as those rows.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

import paramd

from .lazy_tensor import WHOLE_ELEMENTS, LazyTensor, Operator, map_tensors, tensors_in
from .warning import warn

aten = torch.ops.aten

NO_IDS = torch.empty(0, dtype=torch.int64, device="cpu")

_BY_ELEMENT = {
    *(aten.clone, aten._to_copy, aten.copy_, aten.fill_, aten.masked_fill_),
    *(aten.empty_like, aten.full_like, aten.ones_like, aten.zeros_like),
}
_NORMS = {aten.linalg_vector_norm.default, aten.norm.Scalar}
_EXTREMES = {aten.max.default, aten.min.default, aten.any.default, aten.all.default}


@dataclass
class Rows:
    """What a RowTensor shares with its aliases."""

    count: int | None  # of the table's rows; None if it is keyed
    ids: Tensor  # sorted, distinct and on the CPU
    values: Tensor  # a row for each, and then the one for the rest
    dense: Tensor | None = None  # once this is set, it has the values
    norm_problem: str | None = None  # why its norm is not that of the model's gradient


class RowTensor(LazyTensor):
    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> Self:
        values = rows.values
        tensor = cls._wrap((rows.count or 1, values.shape[1]), values.dtype, values.device)
        tensor.rows = rows
        return tensor

    @classmethod
    def from_named(cls, count: int | None, ids: Tensor, values: Tensor) -> Self:
        """With zeros for the rest."""
        return cls.of(Rows(count, ids, torch.cat([values, values.new_zeros(1, values.shape[1])])))

    @classmethod
    def from_repeated(cls, count: int | None, ids: Tensor, values: Tensor) -> Self:
        """The same for ids in any order, whose repeats are summed."""
        distinct, positions = torch.unique(ids, return_inverse=True)
        sums = values.new_zeros(len(distinct) + 1, values.shape[1])
        return cls.of(Rows(count, distinct, sums.index_add_(0, positions.to(sums.device), values)))

    def named(self) -> tuple[Tensor, Tensor]:
        """The ids that were looked up, or are not zero for another reason, and their rows."""
        rows = self.rows
        if rows.dense is None and (self.is_meta or not _has_rest(rows)):
            return rows.ids, rows.values[:-1]
        return named_rows(self.whole(), rows.ids)

    def _fits(self) -> bool:
        return self.rows.count is not None and self.numel() <= WHOLE_ELEMENTS

    # Programs join all gradients for a norm, to which the other rows would add only zeros.

    def flatten(self, *dims: Any, **named_dims: Any) -> Tensor:
        return super().flatten(*dims, **named_dims) if dims or named_dims else self.reshape(-1)

    def view(self, *shape: Any) -> Tensor:
        return self._flat_rows() if shape == (-1,) and not self._fits() else super().view(*shape)

    def reshape(self, *shape: Any) -> Tensor:
        return self._flat_rows() if shape == (-1,) and not self._fits() else super().reshape(*shape)

    def _flat_rows(self) -> Tensor:
        _check_norm(self.rows)
        warn("the flat gradient of a keyed or large table has only the rows that were looked up")
        return self.named()[1].view(-1)

    def whole(self) -> Tensor:
        rows = self.rows
        if rows.dense is None:
            if not self._fits():
                size = "is keyed" if rows.count is None else "is too large"
                raise paramd.InvalidError(
                    f"this operation needs a table's whole gradient, but the paramd table {size}. "
                    "Operations by element and norms work. Its method named() gives the ids that "
                    "were looked up, and their rows"
                )
            rows.dense = rows.values[-1].repeat(len(self), 1)
            rows.dense[rows.ids] = rows.values[:-1]
        return rows.dense

    @classmethod
    def shortcut(cls, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = args[0] if args else None
        if operator is aten._amp_foreach_non_finite_check_and_unscale_.default:
            return operator([_for_norm(each) for each in args[0]], *args[1:])
        if operator.__name__.startswith("_foreach_"):
            return _one_by_one(operator, args)
        if isinstance(first, RowTensor):
            rows = first.rows
            if operator in (aten.detach.default, aten.alias.default):
                return cls.of(rows)
            if operator is aten.zero_.default:
                # As in a sparse gradient, the rows no longer count as looked up.
                rows.ids, rows.values = NO_IDS, rows.values.new_zeros(1, first.shape[1])
                if rows.dense is not None:
                    rows.dense.zero_()
                return first
            if operator is aten.new_empty_strided.default and tuple(args[1]) == first.shape:
                return cls.of(Rows(rows.count, NO_IDS, torch.zeros_like(rows.values[:1])))
            if operator in _NORMS:
                _check_norm(rows)
            if rows.dense is None and (result := _reduce(operator, rows, args, kwargs)) is not None:
                return result
        if torch.Tag.pointwise in operator.tags or operator.overloadpacket in _BY_ELEMENT:
            return _by_element(operator, args, kwargs)
        return NotImplemented


def named_rows(dense: Tensor, ids: Tensor = NO_IDS) -> tuple[Tensor, Tensor]:
    """The rows of `ids`, and any others that are not zero."""
    is_named = dense.ne(0).any(1).cpu()
    is_named[ids] = True
    ids = is_named.nonzero().flatten()
    return ids, dense[ids]


def _has_unnamed(rows: Rows) -> bool:
    return rows.count is None or len(rows.ids) < rows.count


def _has_rest(rows: Rows) -> bool:
    return _has_unnamed(rows) and bool(rows.values[-1].any())


def _check_norm(rows: Rows) -> None:
    if rows.norm_problem:
        raise paramd.InvalidError(rows.norm_problem)


def _for_norm(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, RowTensor):
        return tensor
    _check_norm(tensor.rows)
    return tensor.rows.values if tensor.rows.dense is None else tensor.rows.dense


def _reduce(
    operator: Operator, rows: Rows, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor | None:
    """Over all elements, if the number of the other rows does not matter."""
    if operator in _NORMS:
        order, dims = args[1] if len(args) > 1 else 2, args[2] if len(args) > 2 else None
        fits = order > 0 and dims is None and (rows.values.is_meta or not _has_rest(rows))
    else:
        fits = operator in _EXTREMES or (operator is aten.sum.default and not _has_rest(rows))
    if not fits:
        return None
    values = rows.values if _has_unnamed(rows) else rows.values[:-1]
    result: Tensor = operator(values, *args[1:], **kwargs)
    return result


def _one_by_one(operator: Operator, args: tuple[Any, ...]) -> Any:
    """The operators on lists that clipping and zero_grad use."""
    name = operator.overloadpacket.__name__.removeprefix("_foreach_")
    if name == "norm":
        return [torch.linalg.vector_norm(each, *args[1:2]) for each in args[0]]
    if name not in ("mul_", "div_", "clamp_min_", "clamp_max_", "zero_"):
        return NotImplemented
    for index, tensor in enumerate(args[0]):
        getattr(tensor, name)(*(arg[index] if isinstance(arg, list) else arg for arg in args[1:]))
    return None


def _by_element(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    tensors = list(tensors_in((args, kwargs)))
    parts = [each.rows for each in tensors if isinstance(each, RowTensor)]
    if (
        "out" in kwargs
        or len(operator._schema.returns) != 1
        or any(each.dim() > 1 and not isinstance(each, RowTensor) for each in tensors)
        or any(rows.dense is not None or rows.count != parts[0].count for rows in parts)
        or (operator._schema.is_mutable and not isinstance(args[0], RowTensor))
    ):
        return NotImplemented
    ids = parts[0].ids
    if any(rows.ids is not ids for rows in parts):
        ids = torch.unique(torch.cat([rows.ids for rows in parts]))

    def align(tensor: Tensor) -> Tensor:
        if not isinstance(tensor, RowTensor):
            return tensor
        rows = tensor.rows
        if len(rows.ids) == len(ids):
            return rows.values
        values = rows.values[-1].repeat(len(ids) + 1, 1)
        values[torch.searchsorted(ids, rows.ids)] = rows.values[:-1]
        return values

    values = operator(*map_tensors(align, args), **map_tensors(align, kwargs))
    if not operator._schema.is_mutable:
        return RowTensor.of(replace(parts[0], ids=ids, values=values))
    parts[0].ids, parts[0].values = ids, values
    return args[0]
