"""A keyed table as an ordinary module, which needs no servers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import paramd


class LocalKeyedTable(nn.Module):
    """From `to_plain`. `keys` is sorted, and `weight` has a row for each.

    A key with no row reads as `unknown` in every column, or is an error if that is None. With
    `bag_options` it is called like an EmbeddingBag, and otherwise like an Embedding.
    """

    keys: Tensor

    def __init__(
        self,
        keys: Tensor,
        weight: nn.Parameter,
        unknown: float | None = None,
        padding_idx: int | None = None,
        scale_grad_by_freq: bool = False,
        bag_options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("keys", keys)
        self.weight = weight
        self.unknown = unknown
        self.padding_idx = padding_idx
        self.scale_grad_by_freq = scale_grad_by_freq
        self.bag_options = bag_options

    def forward(self, input: Tensor, *bag_inputs: Any, **named_bag_inputs: Any) -> Tensor:
        ids = input.view(torch.int64) if input.dtype == torch.uint64 else input.long()
        distinct, positions = torch.unique(ids, return_inverse=True)
        options: dict[str, Any] = {"scale_grad_by_freq": self.scale_grad_by_freq}
        rows = self.weight.new_full((len(distinct), self.weight.shape[1]), self.unknown or 0)
        is_known = torch.isin(distinct, self.keys)
        rows[is_known] = self.weight[torch.searchsorted(self.keys, distinct[is_known])]
        if self.padding_idx is not None and self.padding_idx in distinct:
            padding = options["padding_idx"] = int(torch.searchsorted(distinct, self.padding_idx))
            rows[padding], is_known = 0, is_known | (distinct == self.padding_idx)
        is_trained = self.training and self.weight.requires_grad and torch.is_grad_enabled()
        if is_trained and not is_known.all():
            raise paramd.NotFoundError(
                f"key {int(distinct[~is_known][0])} has no row to train, and only a table on "
                "paramd's servers can make one. To read it, use eval() or no_grad()"
            )
        if self.unknown is None and not is_known.all():
            raise paramd.NotFoundError(
                f"key {int(distinct[~is_known][0])} has no row, and only paramd's servers can draw "
                "its initial value. Give paramd.torch.to_plain a value for such keys, as unknown=0"
            )
        if self.bag_options is None:
            return functional.embedding(positions, rows, **options)
        inputs = dict(zip(("offsets", "per_sample_weights"), bag_inputs, strict=False))
        options |= inputs | named_bag_inputs | self.bag_options
        return functional.embedding_bag(positions, rows, **options)
