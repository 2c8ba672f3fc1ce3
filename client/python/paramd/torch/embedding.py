"""Embedding and EmbeddingBag, whose rows live on the servers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

import paramd
from paramd._definition import KEY_OPTIONS, OptionValue
from paramd._keys import read_key, read_keys

from .lookup import SmallTable, look_up, look_up_in_graph
from .source import AttachedTable, Init, Source
from .warning import warn
from .weight import TableWeight, new_weight

_MAX_NORM = (
    "max_norm is refused: a lookup in a paramd table cannot rewrite the rows. "
    "Normalize the lookup's result instead"
)
_OPT_IN = "To have it there, give it in_state_dict=True, or use Worker.state_dict()"


def _from_source(name: str) -> Any:
    """A property that the weight keeps, since tied modules share it."""

    def put(module: "TableModule", value: object) -> None:
        if module._source.is_bound and name != "table":
            raise paramd.InvalidError(
                f"this table is on paramd's servers, so its {name} no longer counts: set that "
                "before making the Optimizer"
            )
        setattr(module._source, name, value)

    return property(lambda module: getattr(module._source, name), put)


class TableModule(nn.Module):
    """What the two modules share. It holds no rows, and works once its model has a Worker."""

    weight: Tensor
    _anchor: Tensor | None = None  # for compiled graphs, from the Worker
    _is_left_out = False

    init: Init = _from_source("init")
    loaded: tuple[Tensor, Tensor] | None = _from_source("loaded")
    key_options: dict[str, OptionValue] = _from_source("key_options")
    seed: int = _from_source("seed")
    locking: Literal["mutex", "lock_free", "hogwild"] = _from_source("locking")
    table: AttachedTable | None = _from_source("table")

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
        in_state_dict: bool | None = None,
        **key_options: OptionValue,
    ) -> None:
        """Takes PyTorch's arguments, of which `sparse` and `norm_type` change nothing.

        `init` (by default standard normal), `seed` and `locking` are as for `Client.create`.
        With `in_state_dict`, the model's state_dict() has the rows, and a strict load needs them.
        By default it warns that it leaves them out, and with False it does not.
        With None as `num_embeddings` the table is keyed, and takes `admit_after` and the like too.
        """
        nn.Module.__init__(self)  # and not PyTorch's embedding, which would allocate the rows
        if (num_embeddings is not None and num_embeddings < 1) or embedding_dim < 1:
            raise paramd.InvalidError(f"a table cannot be {num_embeddings} x {embedding_dim}")
        for option in key_options:
            if option not in KEY_OPTIONS:
                raise TypeError(f"{type(self).__name__} has no option {option!r}")
            if num_embeddings is not None:
                raise paramd.InvalidError(f"{option} needs a keyed table: num_embeddings=None")
        self.num_embeddings: Any = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = None if padding_idx is None else _padding_id(padding_idx, num_embeddings)
        self.max_norm: float | None = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        self.in_state_dict = in_state_dict
        if isinstance(init, Tensor):
            if num_embeddings is None:
                raise paramd.InvalidError("a keyed table's init cannot be a tensor")
            self._check_shape(init, num_embeddings)
        like = torch.empty(0, device=device, dtype=dtype)
        source = new_source(self, like, init)
        source.seed, source.locking, source.key_options = seed, locking, key_options
        self.weight = new_weight(source, True)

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
        self._source.settle()
        return self._source.attached().variable

    @property
    def _source(self) -> Source:
        weight = self._parameters["weight"]
        assert isinstance(weight, TableWeight)
        return weight.source

    def grow(self, num_embeddings: int) -> None:
        """Adds rows, drawn from `init`, or zeros if that is a tensor. All workers must call it."""
        weight, count = self.weight, self._source.count
        assert isinstance(weight, TableWeight)
        if count is None or num_embeddings < count:
            now = "is keyed" if count is None else f"has {count} rows"
            raise paramd.InvalidError(f"a table that {now} cannot grow to {num_embeddings}")
        weight.resize(num_embeddings)
        self.num_embeddings = num_embeddings

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)
        if self.padding_idx is None or self.num_embeddings is None:
            return
        if self._source.is_bound or isinstance(self.init, Tensor):
            self.weight.data[self.padding_idx] = 0
        else:
            self._source.zeroed_row = self.padding_idx

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.num_embeddings}, {self.embedding_dim}{padding}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "max_norm" and value is not None:
            raise paramd.InvalidError(_MAX_NORM)
        if name == "weight" and not isinstance(value, TableWeight):
            raise paramd.InvalidError(
                "a paramd table's weight cannot be replaced. To set its values, use copy_ or "
                "from_pretrained. To tie it, give its weight to the other module"
            )
        super().__setattr__(name, value)

    def _check_shape(self, rows: Tensor, count: int) -> None:
        if rows.shape != (count, self.embedding_dim):
            raise paramd.InvalidError(
                f"values of shape {tuple(rows.shape)} do not fit a table of "
                f"{count} x {self.embedding_dim}"
            )

    def _look_up(self, ids: Tensor) -> SmallTable:
        if torch.compiler.is_exporting():
            raise paramd.InvalidError(
                "a paramd table cannot be exported: export paramd.torch.to_plain(model)"
            )
        # Scaling by frequency needs one row for each distinct id.
        if torch.compiler.is_compiling() and self._anchor is not None:
            if not self.scale_grad_by_freq:
                return look_up_in_graph(self._anchor, ids, self.embedding_dim, self.padding_idx)
        table: SmallTable = look_up(self.weight, ids, self.padding_idx)
        return table

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Asks `fn` only where it would put the weight, since it would read all the rows."""
        weight = self._parameters["weight"]
        assert isinstance(weight, TableWeight)
        like = fn(torch.empty(0, dtype=weight.dtype, device=weight.device))
        if (like.dtype, like.device) != (weight.dtype, weight.device):
            weight = weight.moved(like.dtype, like.device)
            self._anchor = None  # the Worker's next step makes another
        self._parameters["weight"] = None
        try:
            super()._apply(fn, recurse)
        finally:
            self._parameters["weight"] = weight
        return self

    @contextmanager
    def _left_out_quietly(self) -> Iterator[None]:
        """For a caller of state_dict() that adds the rows itself."""
        self._is_left_out = True
        try:
            yield
        finally:
            del self._is_left_out

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._is_left_out or self.in_state_dict is False:
            del destination[prefix + "weight"]
        elif not self.in_state_dict:
            del destination[prefix + "weight"]
            warn(f"state_dict() leaves out the table {prefix}weight. {_OPT_IN}")
        elif not keep_vars:
            destination.update({prefix + name: rows for name, rows in self._source.state().items()})

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, metadata: Any, strict: bool, *lists: Any
    ) -> None:
        """Takes the rows of a local model's or a Worker's state."""
        rows, keys = (state_dict.pop(prefix + name, None) for name in ("weight", "keys"))
        weight, self._parameters["weight"] = self._parameters["weight"], None
        try:
            super()._load_from_state_dict(state_dict, prefix, metadata, strict, *lists)
        finally:
            self._parameters["weight"] = weight
        if rows is None and self.in_state_dict:
            lists[0].append(prefix + "weight")  # the missing keys
        elif rows is None:
            self._source.note_lacking(
                f"the state has no table {prefix}weight, which keeps its present rows. {_OPT_IN}"
            )
        else:
            if self.weight.is_meta and metadata.get("assign_to_params_buffers"):
                self.to(rows.device, rows.dtype)
            self._load(prefix, keys, rows)

    def _load(self, prefix: str, keys: Tensor | None, rows: Tensor) -> None:
        if self.num_embeddings is None:
            keys = torch.from_numpy(read_keys(range(len(rows)) if keys is None else keys).flatten())
        elif keys is not None:
            raise paramd.InvalidError(f"{prefix}weight has keys, so it needs a keyed table")
        self._check_shape(rows, len(self.weight) if keys is None else len(keys))
        self._source.load(keys, rows.detach().clone() if self._source.is_bound else rows)


def new_source(module: Any, like: Tensor, init: Init | None) -> Source:
    """For a module with an embedding's attributes. A tensor on the meta device has no values."""
    has_values = isinstance(init, Tensor) and not init.is_meta
    if init is None or (isinstance(init, Tensor) and not has_values):
        init = paramd.Normal(0, 1)
    shape = module.num_embeddings, module.embedding_dim
    return Source(*shape, like.dtype, like.device, init, module.padding_idx, has_values=has_values)


def _padding_id(padding_idx: int, rows: int | None) -> int:
    """A negative index counts from the end, which a keyed table does not have."""
    if rows is None:
        return read_key(padding_idx)
    if not -rows <= padding_idx < rows:
        raise paramd.InvalidError(f"padding_idx {padding_idx} is not among {rows} rows")
    return padding_idx % rows


class Embedding(TableModule, nn.Embedding):  # type: ignore[misc]
    """`torch.nn.Embedding` with its rows on the servers."""

    def forward(self, input: Tensor) -> Tensor:
        rows, positions, padding = self._look_up(input)
        return functional.embedding(
            positions, rows, padding_idx=padding, scale_grad_by_freq=self.scale_grad_by_freq
        )


class EmbeddingBag(TableModule, nn.EmbeddingBag):  # type: ignore[misc]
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
