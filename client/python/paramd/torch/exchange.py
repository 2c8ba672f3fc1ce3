"""Collects what many parameters push, write and pull, so that it all takes one round trip."""

import dataclasses
from collections.abc import Callable

import torch
from torch import Tensor

import paramd

from . import pinned

Receiver = Callable[[Tensor], object]


class Exchange:
    def __init__(self, clip_global_norm: float | None = None) -> None:
        self._clip_global_norm = clip_global_norm
        self._changes: list[paramd.Push | paramd.Write] = []
        self._pulls: list[paramd.Pull] = []
        self._receivers: list[Receiver] = []
        self._downloading: set[torch.device] = set()

    def send(self, change: paramd.Push | paramd.Write) -> None:
        values = change.gradient if isinstance(change, paramd.Push) else change.values
        if isinstance(values, Tensor) and pinned.is_gpu(values.device):
            self._downloading.add(values.device)
            values = pinned.start_download(values)
            change = (
                dataclasses.replace(change, gradient=values)
                if isinstance(change, paramd.Push)
                else dataclasses.replace(change, values=values)
            )
        self._changes.append(change)

    def pull(
        self,
        variable: paramd.Variable,
        ids: Tensor | None,
        receiver: Receiver,
        read_only: bool = False,
        device: torch.device | None = None,
    ) -> None:
        """The receiver gets the rows on the CPU, in memory that suits a copy to `device`."""
        out = pinned.for_pull(variable, ids, device)
        self._pulls.append(paramd.Pull(variable, ids, out=out, read_only=read_only))
        self._receivers.append(receiver)

    def run(self, channel: paramd.Client | paramd.Group) -> None:
        """The receivers run only if all went well, so a failure leaves the model as it was."""
        for device in self._downloading:
            pinned.wait_for(device)
        items: list[paramd.Push | paramd.Write | paramd.Pull] = [*self._changes, *self._pulls]
        results = channel.run(items, clip_global_norm=self._clip_global_norm)[len(self._changes) :]
        for receiver, values in zip(self._receivers, results, strict=True):
            receiver(torch.as_tensor(values, device="cpu"))
