"""Parameters and buffers that every worker has a whole copy of."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

import paramd

from .exchange import Exchange
from .rules import Rule
from .trainable import Trainable
from .variables import create_variable, is_complete, open_variable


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
    def __init__(self, client: paramd.Client, name: str, parameter: Tensor) -> None:
        super().__init__(client, name, parameter, tuple(parameter.shape))
        # A variable's rule is for life, so a parameter goes by this name until it is first trained.
        self._frozen_name = f"{name}:frozen"
        self._pulled_version: int | None = None

    @property
    def variable(self) -> paramd.Variable:
        # Any worker may begin to train a frozen one, at any time.
        if self._variable is None or (
            self._variable.name == self._frozen_name and self.name in self.client
        ):
            self._variable = open_variable(self.client, self._current_name(), self.shape)
        return self._variable

    @property
    def is_on_servers(self) -> bool:
        return is_complete(self.client, self._current_name())

    def train_with(self, current_rule: Callable[[], Rule]) -> None:
        super().train_with(current_rule)
        self._variable = None
        self.create()

    def create(self) -> None:
        if self._variable is not None:
            return
        if self.has_optimizer:
            self._variable = _create(self.client, self.name, self._start(), self._definition())
        else:
            name = self.name if self.name in self.client else self._frozen_name
            self._variable = _create(self.client, name, self.parameter)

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

    def _current_name(self) -> str:
        is_frozen = self._frozen_name in self.client and self.name not in self.client
        return self._frozen_name if is_frozen else self.name

    def _start(self) -> Tensor:
        """Training goes on from the frozen values, unless this worker has since chosen others."""
        was_changed = self._pulled_version not in (None, self.parameter._version)
        if not was_changed and self._current_name() == self._frozen_name and self.is_on_servers:
            frozen = open_variable(self.client, self._frozen_name, self.shape)
            return torch.from_numpy(frozen.pull()).to(self.parameter.dtype)
        return self.parameter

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

    @property
    def is_on_servers(self) -> bool:
        return is_complete(self._client, self._name)

    def forget_servers(self) -> None:
        self._variable = None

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
