"""Parameters and buffers that every worker has a whole copy of."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

import paramd

from .context import Context
from .exchange import Exchange
from .lazy_tensor import as_bits
from .trainable import Trainable
from .variables import create_variable, describe, is_complete, open_variable, stored_name

# Version 0.1 could not switch a rule, and stored a parameter under this name until it was trained.
_FROZEN = ":frozen"


def _create(
    client: paramd.Client, name: str, values: Tensor, optimizer: paramd.Optimizer | None = None
) -> paramd.Variable:
    """A 16-bit tensor gets a float32 variable, so that small updates add up."""
    if not values.is_floating_point():
        raise paramd.InvalidError(
            f"{name} is {values.dtype}, and the servers hold real floats only"
        )
    dtype = torch.float64 if values.dtype == torch.float64 else torch.float32
    return create_variable(client, name, tuple(values.shape), dtype, values, optimizer)


class DenseParameter(Trainable):
    def __init__(self, context: Context, names: Sequence[str], parameter: Tensor) -> None:
        frozen_names = [name + _FROZEN for name in names]
        super().__init__(context, [*names, *frozen_names], parameter, tuple(parameter.shape))
        self._pulled: Tensor | None = None
        self._pulled_version = 0
        self._was_created = False
        self.is_trained_locally = False

    @property
    def variable(self) -> paramd.Variable:
        if self._variable is None or self._variable.name.endswith(_FROZEN):
            name = stored_name(self.client, self.names)
            self._variable = open_variable(self.client, name, self.shape)
        return self._variable

    @property
    def is_on_servers(self) -> bool:
        return is_complete(self.client, stored_name(self.client, self.names))

    @property
    def was_pulled(self) -> bool:
        return self._pulled is not None

    @property
    def may_have_changed(self) -> bool:
        """It costs nothing, but misses writes through `data`."""
        return self.was_pulled and self.parameter._version != self._pulled_version

    @property
    def has_changed(self) -> bool:
        """On this worker, since it was pulled."""
        if self._pulled is None or self.parameter.is_meta:
            return False
        self._pulled = self._pulled.to(self.parameter.device, self.parameter.dtype)
        return not torch.equal(as_bits(self.parameter), as_bits(self._pulled))

    def create(self) -> None:
        if self._variable is not None and not self._variable.name.endswith(_FROZEN):
            return
        self._variable = self._create(self._definition())
        if self.context.can_switch_rules and not self._was_created:
            self._was_created = True
            for name in self.names:
                if name.endswith(_FROZEN) and name in self.client:
                    with contextlib.suppress(paramd.NotFoundError):
                        self.client.drop(name)
        if self.has_optimizer and self.has_changed and not self._variable.step:
            self._variable.assign(self.parameter)  # it was changed while it was frozen
            self._receive(self.parameter.detach().clone())

    def follow_tables(self) -> None:
        """An output layer or its bias has a row for each token, and is resized with the table."""
        shape, name = tuple(self.parameter.shape), stored_name(self.client, self.names)
        stored = describe(self.client, name)
        if stored and stored.rows in self.context.grown_from and stored.shape[1:] == shape[1:]:
            if stored.shape and stored.rows < shape[0]:
                new_rows = self.parameter.detach()[stored.rows :]
                self._grow_variable(self.client[name], shape[0], new_rows)
                if self._pulled is not None:
                    self._pulled = torch.cat([self._pulled, new_rows.to(self._pulled)])
        if shape != self.shape:
            self.shape, self._variable = shape, None

    def add_pull(self, exchange: Exchange) -> None:
        exchange.pull(self.variable, None, self._receive, device=self.parameter.device)

    def add_assign(self, exchange: Exchange) -> None:
        exchange.send(paramd.Write(self.variable, self.parameter))

    def add_step_pull(self, exchange: Exchange) -> None:
        # Even with no gradient here, since other workers may have had one.
        is_pulled = self.parameter.requires_grad or self.parameter.grad is not None
        if (is_pulled or self.may_have_changed) and self.has_changed:
            raise paramd.InvalidError(
                f"{self.name} was changed on this worker, and paramd's step would undo that: call "
                "Worker.assign() to keep the change, or Worker.pull() to drop it"
            )
        if is_pulled:
            self.add_pull(exchange)

    def _create(self, optimizer: paramd.Optimizer | None) -> paramd.Variable:
        name = self._variable.name if self._variable else stored_name(self.client, self.names)
        values = self.parameter
        if optimizer is None and not self.context.can_switch_rules:
            name = name if name in self.client else self.name + _FROZEN
        elif name.endswith(_FROZEN):
            with contextlib.suppress(paramd.NotFoundError):  # another worker has just moved it
                values = torch.from_numpy(open_variable(self.client, name, self.shape).pull())
            name, values = self.name, values.to(self.parameter.dtype)
        return _create(self.client, name, values, optimizer)

    def _gradient(self) -> tuple[Tensor | None, Tensor]:
        grad = self.parameter.grad
        assert grad is not None
        if not grad.is_sparse:
            return None, grad
        if grad.sparse_dim() != 1:
            return None, grad.to_dense()
        grad = grad.coalesce()
        return grad.indices()[0].cpu(), grad.values()

    def _receive(self, values: Tensor) -> None:
        with torch.no_grad():
            self.parameter.copy_(values)
        self._pulled, self._pulled_version = values, self.parameter._version
        self.is_trained_locally = False


class SharedBuffer:
    """A buffer that each step mixes into a moving average on the servers, and then reads back."""

    def __init__(
        self, client: paramd.Client, names: Sequence[str], model: nn.Module, path: str
    ) -> None:
        self._client = client
        self.name = names[0]
        self.names = list(names)
        self._model = model
        self._path = path
        self._variable: paramd.Variable | None = None

    @property
    def _buffer(self) -> Tensor:
        # Moving a model replaces its buffers.
        return self._model.get_buffer(self._path)

    @property
    def variable(self) -> paramd.Variable:
        if self._variable is None:
            self._variable = open_variable(
                self._client, stored_name(self._client, self.names), tuple(self._buffer.shape)
            )
        return self._variable

    @property
    def is_on_servers(self) -> bool:
        return is_complete(self._client, stored_name(self._client, self.names))

    def forget_servers(self) -> None:
        self._variable = None

    def create(self) -> None:
        if self._variable is None:
            self._variable = _create(
                self._client, stored_name(self._client, self.names), self._buffer
            )

    def add_pull(self, exchange: Exchange) -> None:
        # Through `data`, so that autograd does not reject a graph that has saved the buffer.
        exchange.pull(self.variable, None, self._buffer.data.copy_)

    def add_assign(self, exchange: Exchange) -> None:
        exchange.send(paramd.Write(self.variable, self._buffer))

    def add_average(self, exchange: Exchange, decay: float) -> None:
        # Statistics that overflowed under autocast are dropped, and the pull then repairs them.
        if self._buffer.isfinite().all():
            exchange.send(
                paramd.Write(self.variable, self._buffer, kind="moving_average", decay=decay)
            )
        self.add_pull(exchange)
