"""Trains PyTorch models on paramd. docs/pytorch.md is the guide."""

from .conversion import convert, to_plain
from .embedding import Embedding, EmbeddingBag
from .local_keyed import LocalKeyedTable
from .optimizer import Optimizer
from .rules import ServerRule
from .warning import StateWarning
from .worker import Worker

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "LocalKeyedTable",
    "Optimizer",
    "ServerRule",
    "StateWarning",
    "Worker",
    "convert",
    "to_plain",
]
