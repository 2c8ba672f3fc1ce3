"""Lets rank 0 do something for all workers, such as a restore, while the others wait."""

import time
from collections.abc import Callable

import paramd
from paramd._recovery import Recovery

_PATIENCE_SECONDS = 3600  # for rank 0, which may be restoring a large job
_GATHER_SECONDS = 600
_NO_STALENESS = 2**32 - 1


class Team:
    """It has a group of its own, since the one for steps would soon go on without rank 0."""

    def __init__(
        self, client: paramd.Client, name: str, rank: int, size: int, recovery: Recovery
    ) -> None:
        self._client, self._name, self._rank, self._size = client, name, rank, size
        self._recovery = recovery
        self._group: paramd.Group | None = None

    def once(self, purpose: str, action: Callable[[], object]) -> None:
        """Every worker calls this. None is using the servers while rank 0 runs the action."""
        if self._size == 1:
            self._recovery.insist(action)
            return
        try:
            # A group that is left from an earlier run does not wait for the ranks that had gone.
            deadline = time.monotonic() + _GATHER_SECONDS
            while self._meet(purpose, _GATHER_SECONDS) < self._size:
                if time.monotonic() > deadline:
                    raise self._absent(purpose)
                time.sleep(0.05)
            if self._rank == 0:
                self._recovery.insist(action)
            if self._meet(purpose, _PATIENCE_SECONDS) < self._size:
                raise paramd.AbortedError(f"a paramd worker failed to {purpose}: see its error")
        except BaseException:
            self.close()  # which tells the others
            raise

    def close(self) -> None:
        group, self._group = self._group, None
        if group:
            group.leave()

    def _absent(self, purpose: str) -> paramd.Error:
        return paramd.TimeoutError(
            f"all {self._size} paramd workers must {purpose} together, and some did not come"
        )

    def _meet(self, purpose: str, seconds: float) -> int:
        met = 0

        def meet() -> None:
            nonlocal met
            self._group = self._group or self._client.join(
                f"{self._name}/all",
                rank=self._rank,
                size=self._size,
                mode="stale",
                staleness=_NO_STALENESS,
                step_timeout=_PATIENCE_SECONDS,
            )
            met = self._group.barrier(seconds)

        try:
            self._recovery.insist(meet)
        except paramd.TimeoutError as error:
            raise self._absent(purpose) from error
        return met
