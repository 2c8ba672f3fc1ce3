"""Parameters and buffers that every worker has a whole copy of."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import paramd

from .exchange import Exchange
from .rules import Rule
from .trainable import Trainable


def _create(
    client: paramd.Client, name: str, values: Tensor, optimizer: paramd.Optimizer | None = None
) -> paramd.Variable:
    """A 16-bit tensor gets a float32 variable, so that small updates add up."""
    if not values.is_floating_point():
        raise paramd.InvalidError(
            f"{name} is {values.dtype}, and the servers hold real floats only"
        )
    dtype = "float64" if values.dtype == torch.float64 else "float32"
    return client.create(name, dtype=dtype, init=values, optimizer=optimizer)


def open_variable(client: paramd.Client, name: str, shape: tuple[int, ...]) -> paramd.Variable:
    """For a worker with no optimizer, which must not create what a trainer is about to."""
    try:
        variable = client[name]
    except paramd.NotFoundError as error:
        raise paramd.NotFoundError(
            f"{name} is not on the servers: an Optimizer creates it"
        ) from error
    if variable.shape != shape:
        raise paramd.InvalidError(f"{name} has shape {variable.shape} on the servers, not {shape}")
    return variable


class DenseParameter(Trainable):
    def __init__(self, client: paramd.Client, name: str, parameter: Tensor) -> None:
        super().__init__(client, name, parameter, tuple(parameter.shape))
        # A variable's rule is for life, so a parameter that has no optimizer yet goes by this name.
        self._frozen_name = f"{name}:frozen"
        self._variable: paramd.Variable | None = None
        self._pulled_version: int | None = None

    @property
    def variable(self) -> paramd.Variable:
        if self._variable is not None:
            return self._variable
        # Not remembered: a trainer may unfreeze it at any time.
        frozen = self.name not in self.client and self._frozen_name in self.client
        variable = open_variable(
            self.client, self._frozen_name if frozen else self.name, self.shape
        )
        if not frozen:
            self._variable = variable
        return variable

    def train_with(self, current_rule: Callable[[], Rule]) -> None:
        super().train_with(current_rule)
        self._variable = _create(self.client, self.name, self.parameter, self._definition())

    def create_if_frozen(self) -> None:
        if self._variable is None:
            self._variable = _create(self.client, self._frozen_name, self.parameter)

    def add_pull(self, exchange: Exchange) -> None:
        exchange.pull(self.variable, None, self._receive)

    def add_assign(self, exchange: Exchange) -> None:
        exchange.send(paramd.Write(self.variable, self.parameter))

    def add_step_pull(self, exchange: Exchange) -> None:
        if self.parameter._version != self._pulled_version:
            raise paramd.InvalidError(
                f"{self.name} was changed on this worker, and the step would undo that: call "
                "Worker.assign() to keep the change, or Worker.pull() to drop it"
            )
        # Even with no gradient here, since other workers may have had one.
        if self.parameter.requires_grad or self.parameter.grad is not None:
            self.add_pull(exchange)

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
        self._pulled_version = self.parameter._version


class SharedBuffer:
    """A buffer that each step mixes into a moving average on the servers, and then reads back."""

    def __init__(self, client: paramd.Client, name: str, model: nn.Module, path: str) -> None:
        self._client = client
        self._name = name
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
            self._variable = open_variable(self._client, self._name, tuple(self._buffer.shape))
        return self._variable

    def create(self) -> None:
        if self._variable is None:
            self._variable = _create(self._client, self._name, self._buffer)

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
