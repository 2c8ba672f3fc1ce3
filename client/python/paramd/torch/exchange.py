"""Collects what many parameters push, write and pull, so that it all takes one round trip."""

from collections.abc import Callable

import torch
from torch import Tensor

import paramd

Receiver = Callable[[Tensor], object]


class Exchange:
    def __init__(self, clip_global_norm: float | None = None) -> None:
        self._clip_global_norm = clip_global_norm
        self._changes: list[paramd.Push | paramd.Write] = []
        self._pulls: list[paramd.Pull] = []
        self._receivers: list[Receiver] = []

    def send(self, change: paramd.Push | paramd.Write) -> None:
        self._changes.append(change)

    def pull(
        self,
        variable: paramd.Variable,
        ids: Tensor | None,
        receiver: Receiver,
        read_only: bool = False,
    ) -> None:
        self._pulls.append(paramd.Pull(variable, ids, read_only=read_only))
        self._receivers.append(receiver)

    def run(self, channel: paramd.Client | paramd.Group) -> None:
        """The receivers run only if all went well, so a failure leaves the model as it was."""
        items: list[paramd.Push | paramd.Write | paramd.Pull] = [*self._changes, *self._pulls]
        results = channel.run(items, clip_global_norm=self._clip_global_norm)[len(self._changes) :]
        for receiver, values in zip(self._receivers, results, strict=True):
            receiver(torch.from_numpy(values))
