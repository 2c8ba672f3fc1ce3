"""Embedding and EmbeddingBag, whose rows live on the servers.

A lookup pulls its distinct rows and runs PyTorch's own operator on that small table, so the modes,
the checks and the gradients are PyTorch's.
"""

from typing import Any, Literal, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

import paramd
from paramd._definition import KEY_OPTIONS, OptionValue
from paramd._keys import read_key, read_keys

from .stand_in import new_stand_in

Init = float | paramd.Normal | paramd.TruncatedNormal | paramd.Uniform | Tensor


class AttachedTable(Protocol):
    """What a module needs of the table that a Worker gives it."""

    name: str
    parameter: Tensor
    is_bound: bool

    @property
    def variable(self) -> paramd.Variable: ...

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]: ...

    def rows(self, ids: Tensor) -> Tensor: ...


class TableModule(nn.Module):
    """What the two modules share. It holds no rows, and works once its model has a Worker."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: Any = None,
        dtype: torch.dtype | None = None,
        init: Init | None = None,
        seed: int = 0,
        locking: Literal["mutex", "lock_free", "hogwild"] = "mutex",
        **key_options: OptionValue,
    ) -> None:
        """Takes PyTorch's arguments, of which `sparse` and `norm_type` change nothing.

        `init` (by default standard normal), `seed` and `locking` are as for `Client.create`.
        With None as `num_embeddings` the table is keyed, and takes `admit_after` and the like too.
        """
        super().__init__()
        if max_norm is not None:
            raise paramd.InvalidError("max_norm is refused: a lookup cannot rewrite the rows")
        if (num_embeddings is not None and num_embeddings < 1) or embedding_dim < 1:
            raise paramd.InvalidError(f"a table cannot be {num_embeddings} x {embedding_dim}")
        for option in key_options:
            if option not in KEY_OPTIONS:
                raise TypeError(f"{type(self).__name__} has no option {option!r}")
            if num_embeddings is not None:
                raise paramd.InvalidError(f"{option} needs a keyed table: num_embeddings=None")
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else _padding_id(padding_idx, num_embeddings)
        self.scale_grad_by_freq = scale_grad_by_freq
        self.init: Init = paramd.Normal(0, 1) if init is None else init
        if isinstance(init, Tensor):
            if num_embeddings is None:
                raise paramd.InvalidError("a keyed table's init cannot be a tensor")
            self._check_shape(init, num_embeddings)
        self.loaded: tuple[Tensor, Tensor] | None = None  # a keyed table's first keys and rows
        self.key_options = key_options
        self.seed = seed
        self.locking = locking
        self.weight = new_stand_in(embedding_dim, device, dtype)
        self.table: AttachedTable | None = None

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, **options: Any) -> Self:
        """A table that starts from `embeddings`. Options are those of the constructor."""
        if embeddings.dim() != 2:
            raise paramd.InvalidError(f"embeddings must have 2 dimensions, not {embeddings.dim()}")
        options = {"device": embeddings.device, "dtype": embeddings.dtype, **options}
        module = cls(embeddings.shape[0], embeddings.shape[1], init=embeddings.detach(), **options)
        module.weight.requires_grad_(not freeze)
        return module

    @property
    def variable(self) -> paramd.Variable:
        """The table on the servers."""
        return self._attached_table().variable

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

    def _attached_table(self) -> AttachedTable:
        if self.table is None:
            raise paramd.InvalidError("this table has no servers yet: give its model to a Worker")
        if self.table.parameter is not self.weight:
            raise paramd.InvalidError(f"{self.table.name} was replaced after its Worker was made")
        return self.table

    def _check_shape(self, rows: Tensor, count: int) -> None:
        if rows.shape != (count, self.embedding_dim):
            raise paramd.InvalidError(
                f"values of shape {tuple(rows.shape)} do not fit a table of "
                f"{count} x {self.embedding_dim}"
            )

    # A compiled model breaks its graph here, once.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _look_up(self, ids: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """Returns a small table, and where `ids` and the padding index are in it."""
        table = self._attached_table()
        distinct, positions = table.distinct(ids)
        padding = None
        if self.padding_idx is not None and self.padding_idx in distinct:
            padding = int(torch.searchsorted(distinct, self.padding_idx))
        index_dtype = torch.int32 if ids.dtype == torch.int32 else torch.int64
        return table.rows(distinct), positions.to(self.weight.device, index_dtype), padding

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        """Saves nothing: the stand-in has no values, and the rows may not fit in memory."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """Takes the rows of a local model's or a Worker's state, if there are any."""
        rows = state_dict.get(prefix + "weight")
        if rows is None:
            return
        if self.table is not None and self.table.is_bound:
            raise paramd.InvalidError(
                f"{prefix}weight is already on the servers: use its module's variable.assign()"
            )
        keys = state_dict.get(prefix + "keys")
        if self.num_embeddings is not None:
            if keys is not None:
                raise paramd.InvalidError(f"{prefix}weight has keys, so it needs a keyed table")
            self._check_shape(rows, self.num_embeddings)
            self.init = rows.detach()
            return
        ids = read_keys(range(len(rows)) if keys is None else keys).flatten()
        self._check_shape(rows, len(ids))
        self.loaded = torch.from_numpy(ids), rows.detach()


def _padding_id(padding_idx: int, rows: int | None) -> int:
    """A negative index counts from the end, which a keyed table does not have."""
    if rows is None:
        return read_key(padding_idx)
    if not -rows <= padding_idx < rows:
        raise paramd.InvalidError(f"padding_idx {padding_idx} is not among {rows} rows")
    return padding_idx % rows


class Embedding(TableModule):
    """`torch.nn.Embedding` with its rows on the servers."""

    def forward(self, input: Tensor) -> Tensor:
        rows, positions, padding = self._look_up(input)
        return functional.embedding(
            positions, rows, padding_idx=padding, scale_grad_by_freq=self.scale_grad_by_freq
        )


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` with its rows on the servers. Its options go by keyword."""

    def __init__(
        self,
        num_embeddings: int | None,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, **options)
        if mode not in ("sum", "mean", "max"):
            raise paramd.InvalidError(f"mode must be 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        rows, positions, padding = self._look_up(input)
        return functional.embedding_bag(
            positions,
            rows,
            offsets,
            scale_grad_by_freq=self.scale_grad_by_freq,
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
