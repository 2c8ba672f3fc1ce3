"""Where a table's rows come from: its initial values at first, and later the servers.

When PyTorch code uses the whole weight, it gets a copy of the rows, called the window. Changes to
the window are written back, and it follows the servers for as long as anything refers to it.
"""

import weakref
from dataclasses import dataclass, field
from typing import Literal, Protocol

import torch
from torch import Tensor, nn

import paramd
from paramd._definition import OptionValue

from .lazy_tensor import WHOLE_ELEMENTS, as_bits
from .warning import warn

Init = float | paramd.Normal | paramd.TruncatedNormal | paramd.Uniform | Tensor


class AttachedTable(Protocol):
    """What a module and its weight need of the table that a Worker gives them."""

    name: str

    @property
    def parameter(self) -> Tensor: ...

    @property
    def variable(self) -> paramd.Variable: ...

    @property
    def is_bound(self) -> bool:
        """Whether the rows in use are the servers', so that the initial values no longer count."""

    @property
    def is_trained(self) -> bool:
        """By this worker, which then tells the source of each step."""

    @property
    def expects_restore(self) -> bool:
        """Whether an optimizer's state may yet bring the rows that a model's state lacks."""

    def gives_values(self) -> bool:
        """The same, or whether they will be unless the initial values are changed."""

    def distinct(self, ids: Tensor) -> tuple[Tensor, Tensor]: ...

    def rows(self, ids: Tensor) -> Tensor: ...

    def pull_state(self) -> dict[str, Tensor]: ...

    def write(self, ids: Tensor, rows: Tensor) -> None:
        """A change to rows that were read."""

    def load(self, keys: Tensor | None, rows: Tensor) -> None:
        """New values for the whole table."""

    def grow(self, count: int, new_rows: Tensor | None) -> None:
        """With None, the servers draw them."""

    def note_size(self) -> None:
        """After the source's count has changed."""


@dataclass(eq=False)
class Source:
    count: int | None  # of rows; None if it is keyed
    width: int
    dtype: torch.dtype
    device: torch.device
    init: Init
    zeroed_row: int | None  # the padding row, unless `init` is a tensor
    seed: int = 0
    locking: Literal["mutex", "lock_free", "hogwild"] = "mutex"
    key_options: dict[str, OptionValue] = field(default_factory=dict)
    loaded: tuple[Tensor, Tensor] | None = None  # a keyed table's first keys and rows
    has_values: bool = False  # the user gave it rows, and not just a distribution
    was_loaded: bool = False  # from a state
    lacking: str | None = None  # a warning, unless a restore comes before the next lookup
    table: AttachedTable | None = None
    is_local: bool = False  # its initial values were set after it got that

    _window: Tensor | None = None
    _seen: Tensor | None = None  # the window, as it was read
    _is_current: bool = False
    _read_in_step: Tensor | None = None  # the same, once the window has been freed
    _drawn_from: Init = 0.0  # what `init` was before its rows were drawn here

    @property
    def is_bound(self) -> bool:
        return self.table is not None and self.table.is_bound

    @property
    def fits_window(self) -> bool:
        return self.count is not None and self.count * self.width <= WHOLE_ELEMENTS

    def attach(self, table: AttachedTable) -> None:
        self.table, self.is_local = table, False

    def attached(self) -> AttachedTable:
        if self.table is None:
            raise paramd.InvalidError(
                "this paramd table has no servers yet: give its model to a paramd.torch.Worker. "
                "For a copy that needs none, use paramd.torch.to_plain"
            )
        return self.table

    def start_from(self, init: Init) -> None:
        """Replaces the initial values, padding row and all."""
        self.init, self.zeroed_row, self.loaded = init, None, None
        self.has_values, self._drawn_from = isinstance(init, Tensor), 0.0
        self.is_local = self.table is not None
        self._discard_changes()
        self.follow()

    def load(self, keys: Tensor | None, rows: Tensor) -> None:
        """As load_state_dict does, which keeps no reference."""
        self._discard_changes()
        self.was_loaded, self.lacking = True, None
        if self.is_bound:
            self.attached().load(keys, rows)
            self.forget_reads()
            self.follow()
        elif keys is None:
            self.start_from(rows.detach().to("cpu", self.dtype, copy=True))
        else:
            self.loaded = keys.clone(), rows.detach().to("cpu", self.dtype, copy=True)
            self.has_values, self.is_local = True, self.table is not None

    def resize(self, count: int, values: Tensor | None) -> None:
        """To `values`. With None it keeps its rows, and draws the new ones as it drew those."""
        assert self.count is not None
        table, added = self.table, count - self.count
        is_on_servers = table and (self.is_bound or (not self.is_local and table.gives_values()))
        if table and is_on_servers and added < 0:
            raise paramd.InvalidError(
                f"{table.name} is on paramd's servers, so it can grow but not shrink: change a "
                "copy from paramd.torch.to_plain, and convert that"
            )
        if is_on_servers and values is not None:
            self._take_changes(values[: self.count])
        self.detach_views()
        new_rows = None if values is None else values[self.count :]
        if new_rows is None and isinstance(self.init, Tensor):
            new_rows = fill(self.init.new_empty(added, self.width), self._drawn_from)
        if table and is_on_servers:
            table.grow(count, new_rows)  # first, since it may be refused
        if values is not None and not is_on_servers:
            self.start_from(values.to("cpu", self.dtype, copy=True))
        elif new_rows is not None and isinstance(self.init, Tensor):
            self.init = torch.cat([self.init, new_rows.to(self.init)])
        self.count = count
        if table:
            table.note_size()

    def _take_changes(self, rows: Tensor) -> None:
        """Rows that are as they were last read are no change, even if others have pushed since."""
        self.flush()
        read = self._read_in_step if self._seen is None else self._seen
        if read is None:
            self.whole().copy_(rows)
        elif (changed := (as_bits(read) != as_bits(rows.to(read))).any(1)).any():
            self.whole()[changed] = rows.to(read)[changed]

    def forget_reads(self) -> None:
        """After this worker has itself changed the rows, by a step, a load or a restore."""
        self.settle()
        self._read_in_step = None

    def note_lacking(self, warning: str) -> None:
        self.lacking = warning
        if self.table and not self.table.expects_restore:
            self.warn_if_lacking()

    def warn_if_lacking(self) -> None:
        if warning := self.lacking:
            self.lacking = None
            warn(warning)

    def state(self) -> dict[str, Tensor]:
        """The module's entries in a state dict. As in PyTorch, `weight` is no copy, if it fits."""
        return {"weight": self.whole().detach()} if self.fits_window else self.read()

    def read(self) -> dict[str, Tensor]:
        """The same, for a table of any size. It may be the initial values themselves."""
        self.flush()
        if self.table and (self.is_bound or (not self.is_local and self.table.gives_values())):
            return self.table.pull_state()
        if self.count is None:
            keys, rows = self.loaded or (torch.empty(0).long(), torch.empty(0, self.width))
            return {"keys": keys, "weight": rows.to(self.dtype)}
        if not isinstance(
            self.init, Tensor
        ):  # what has been seen must be what training starts from
            rows = torch.empty(self.count, self.width, dtype=self.dtype, device="cpu")
            self._drawn_from, self.init = self.init, fill(rows, self.init)
            if self.zeroed_row is not None:
                self.init[self.zeroed_row] = 0
        return {"weight": self.init}

    def whole(self) -> Tensor:
        if not self.fits_window:
            size = "is keyed" if self.count is None else f"has over {WHOLE_ELEMENTS} elements"
            name = f"the paramd table {self.table.name}" if self.table else "a paramd table"
            raise paramd.InvalidError(
                f"this operation needs all of {name}, which {size}. Look rows up through its "
                "module, give it an init, use its module's `variable`, or copy the model with "
                "paramd.torch.to_plain"
            )
        if self._window is None or not self._is_current:
            with torch.inference_mode(False), torch.no_grad():
                self._seen = self.read()["weight"].to(self.device, self.dtype, copy=True)
                if self._window is None:
                    self._window = self._seen.clone()
                else:
                    self._window.copy_(self._seen)
            self._is_current = self.table is None or self.table.is_trained
        return self._window

    def flush(self) -> None:
        """Writes back the rows that have changed in the window. If it cannot, they are undone."""
        window, seen = self._window, self._seen
        if window is None or seen is None or window.is_meta:
            return
        ids = (as_bits(window) != as_bits(seen)).any(1).nonzero().flatten().cpu()
        if not len(ids):
            return
        try:
            if self.is_bound:
                self.attached().write(ids, window[ids])
            else:
                self.init, self.has_values = window.to("cpu", copy=True), True
                self.is_local, self._drawn_from = self.table is not None, 0.0
        except BaseException:
            self._discard_changes()
            raise
        self._seen = window.clone()

    def settle(self) -> None:
        """Before the servers' rows are used. It frees the window, unless that has views."""
        if self._window is None:
            return
        self.flush()
        self._is_current = False
        reference, shape = weakref.ref(self._window.untyped_storage()), self._window.shape
        self._window = None
        if (storage := reference()) is None:
            self._read_in_step = self._seen if self.table and self.table.is_trained else None
            self._seen = None
        else:
            with torch.inference_mode(False):
                empty = torch.empty(0, dtype=self.dtype, device=self.device)
                self._window = empty.set_(storage).view(shape)

    def follow(self) -> None:
        """After the rows have changed, so that views of the weight see that."""
        self.settle()
        if self._window is not None:
            self.whole()

    def detach_views(self) -> None:
        """As when PyTorch gives a parameter new memory: earlier views keep the old values."""
        self.flush()
        self._window = self._seen = self._read_in_step = None

    def move(self, dtype: torch.dtype, device: torch.device) -> None:
        self.detach_views()
        self.dtype, self.device = dtype, device
        if isinstance(self.init, Tensor):
            self.init = self.init.to(dtype)

    def _discard_changes(self) -> None:
        if self._window is not None and self._seen is not None:
            self._window.copy_(self._seen)


def fill(values: Tensor, init: Init) -> Tensor:
    if isinstance(init, paramd.Uniform):
        return values.uniform_(init.low, init.high)
    if isinstance(init, paramd.Normal):
        return values.normal_(init.mean, init.stddev)
    if isinstance(init, paramd.TruncatedNormal):
        return nn.init.trunc_normal_(values).mul_(init.stddev).add_(init.mean)
    return values.fill_(init)
