"""paramd.Error, and one subclass for each code of the library."""

import builtins
from typing import Any, Literal, get_args

Outcome = Literal["not_applied", "partly_applied", "maybe_applied", "applied"]


class Error(Exception):
    """Any failure.

    `code` names its kind, `outcome` says what became of the call's pushes and writes, and `shard`
    is the one at fault, if any.
    """

    code = "internal"

    def __init__(
        self, message: str, outcome: Outcome = "not_applied", shard: int | None = None
    ) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.shard = shard

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args, self.__dict__


class CancelledError(Error):
    """The future was cancelled, or the client, replica or follower was closed during the call."""

    code = "cancelled"


class OutcomeUnknownError(Error):
    """A shard no longer knows whether it applied a resent change."""

    code = "outcome_unknown"


class InvalidError(Error, ValueError):
    """The request is wrong."""

    code = "invalid"


class TimeoutError(Error, builtins.TimeoutError):
    """The time ran out."""

    code = "timeout"


class NotFoundError(Error, KeyError):
    """There is no such variable."""

    code = "not_found"


class ConflictError(Error):
    """The variable or group exists with another definition."""

    code = "conflict"


class ForbiddenError(Error):
    """The token's role may not do that."""

    code = "forbidden"


class UnauthenticatedError(Error):
    """The token is missing, or the shard does not know it."""

    code = "unauthenticated"


class ExhaustedError(Error):
    """Out of memory, or past a limit."""

    code = "exhausted"


class MismatchError(Error):
    """The shards disagree about the cluster or the protocol."""

    code = "mismatch"


class AbortedError(Error):
    """An earlier part of the same call failed."""

    code = "aborted"


class DamagedError(Error):
    """A checkpoint is not as it was saved, or lacks a file."""

    code = "damaged"


class UnsupportedError(Error):
    """The library cannot do that, or not in a forked process."""

    code = "unsupported"


class InternalError(Error):
    """A fault in paramd itself."""

    code = "internal"


class UnavailableError(Error):
    """A restore is under way or has failed, or a shard cannot use a file."""

    code = "unavailable"


class StateLostError(Error):
    """A shard lost pushes in a crash, or was restored. Create the variables again to go on."""

    code = "state_lost"


class FileError(Error, OSError):
    """Export or import cannot use a file on this host."""

    code = "file"


class CheckpointWarning(UserWarning):
    """A checkpoint is from after a loss, has values that are not finite, or lacks some variable."""


_CLASS_BY_CODE = {subclass.code: subclass for subclass in Error.__subclasses__()}


def from_library(code: str, outcome: int, shard: int, message: str) -> Error:
    """The extension calls this for each error that it raises."""
    error_class = _CLASS_BY_CODE.get(code, Error)
    return error_class(message, get_args(Outcome)[outcome], shard if shard >= 0 else None)
