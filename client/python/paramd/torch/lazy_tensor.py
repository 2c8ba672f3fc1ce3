"""A tensor of a table's full shape, which is put in memory only if an operator needs all of it.

A subclass has shortcuts for the operators of a training step. Any other runs on the whole tensor,
so it gives PyTorch's result, or is refused for its size.
"""

from collections.abc import Callable, Iterator
from typing import Any, Self, SupportsIndex

import torch
from torch import Tensor

# 256 MiB of float32, which covers the vocabularies of small language models.
WHOLE_ELEMENTS = 1 << 26

Operator = Any  # an overload of torch.ops.aten


def map_tensors(function: Callable[[Tensor], Any], given: Any) -> Any:
    """Over an operator's arguments or results."""
    if isinstance(given, Tensor):
        return function(given)
    if isinstance(given, list | tuple):
        return type(given)(map_tensors(function, each) for each in given)
    if isinstance(given, dict):
        return {key: map_tensors(function, each) for key, each in given.items()}
    return given


def tensors_in(given: Any) -> Iterator[Tensor]:
    if isinstance(given, Tensor):
        yield given
    elif isinstance(given, list | tuple | dict):
        for each in given.values() if isinstance(given, dict) else given:
            yield from tensors_in(each)


def as_bits(tensor: Tensor) -> Tensor:
    """For comparisons in which NaN equals itself."""
    integers = {2: torch.int16, 4: torch.int32, 8: torch.int64}
    return tensor.detach().view(integers.get(tensor.element_size(), torch.uint8))


class LazyTensor(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def _wrap(cls, shape: tuple[int, int], dtype: torch.dtype, device: torch.device) -> Self:
        with torch.inference_mode(False):
            return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)

    def whole(self) -> Tensor:
        """An ordinary tensor. Writes to it, and to its views, count."""
        raise NotImplementedError

    def written(self) -> None:
        """After an operator that may have changed the whole tensor."""

    @classmethod
    def shortcut(cls, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result without the whole tensor, or NotImplemented."""
        return NotImplemented

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Operator, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if (result := cls.shortcut(operator, args, kwargs)) is not NotImplemented:
            return result
        wrappers: dict[int, LazyTensor] = {}

        def unwrap(tensor: Tensor) -> Tensor:
            if not isinstance(tensor, LazyTensor):
                return tensor
            whole = tensor.whole()
            wrappers.setdefault(id(whole), tensor)
            return whole

        result = operator(*map_tensors(unwrap, args), **map_tensors(unwrap, kwargs))
        if not operator._schema.is_mutable:
            return result
        for wrapper in wrappers.values():
            wrapper.written()
        return map_tensors(lambda tensor: wrappers.get(id(tensor), tensor), result)

    # PyTorch does not dispatch these.

    def __setitem__(self, index: Any, values: Any) -> None:
        super().__setitem__(index, values)
        self.written()

    def numpy(self, *, force: bool = False) -> Any:
        return self.whole().detach().requires_grad_(self.requires_grad).numpy(force=force)

    def tolist(self) -> Any:
        return self.whole().tolist()

    def data_ptr(self) -> int:
        return self.whole().data_ptr()

    def untyped_storage(self) -> Any:
        return self.whole().untyped_storage()

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.whole().clone()

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return self.whole().detach().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<paramd.torch {type(self).__name__} {tuple(self.shape)} {self.dtype}>"
