"""Trains PyTorch models on paramd. docs/pytorch.md is the guide."""

from .embedding import Embedding, EmbeddingBag
from .optimizer import Optimizer
from .worker import Worker

__all__ = ["Embedding", "EmbeddingBag", "Optimizer", "Worker"]
