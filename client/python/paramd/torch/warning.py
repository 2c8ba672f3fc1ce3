"""The warning for results that differ from PyTorch's, but that released programs rely on."""

import warnings


class StateWarning(UserWarning):
    """Weights or an optimizer's state are not what PyTorch would have. It names the remedy."""


def warn(message: str) -> None:
    warnings.warn(f"paramd: {message}", StateWarning, stacklevel=2)
