"""Finds the broken promises in a history."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from history import Event, Office, Pull, Push


class Violation(NamedTuple):
    kind: str
    detail: str


def check(events: Iterable[Event], is_whole: bool = True) -> list[Violation]:
    """A history that was cut short lacks its final pull, and the pushes that were in flight."""
    by_kind = defaultdict(list)
    for event in events:
        by_kind[type(event)].append(event)
    violations = [
        *two_primaries(by_kind[Office]),
        *wrong_counts(by_kind[Push], by_kind[Pull]),
        *undone_pulls(by_kind[Pull]),
    ]
    return [one for one in violations if is_whole or one.kind not in ("doubled push", "unchecked")]


def two_primaries(offices: list[Office]) -> Iterator[Violation]:
    holders = defaultdict(set)
    for office in offices:
        holders[office.shard, office.term].add(office.process)
    for (shard, term), processes in holders.items():
        if len(processes) > 1:
            names = " and ".join(sorted(processes))
            yield Violation("two primaries", f"shard {shard} had {names} in term {term}")


def reading(pull: Pull, counter: str) -> str:
    return (
        f"{pull.client} read {pull.values[counter]:.10g} from {counter}"
        f" between {pull.began:.3f} and {pull.ended:.3f}"
    )


def wrong_counts(pushes: list[Push], pulls: list[Pull]) -> Iterator[Violation]:
    """A pull has all pushes acknowledged before it began, and none begun after it ended."""
    begins, acknowledgements = defaultdict(list), defaultdict(list)
    for push in pushes:
        for counter in push.counters:
            begins[counter].append(push.began)
            if push.acknowledged is not None:
                acknowledgements[counter].append(push.acknowledged)
    for times in (*begins.values(), *acknowledgements.values()):
        times.sort()

    unread = set(begins)
    for pull in sorted(pulls, key=lambda pull: pull.began):
        if pull.is_final:
            unread -= pull.values.keys()
        for counter, value in pull.values.items():
            least = bisect_left(acknowledgements[counter], pull.began)
            most = bisect_right(begins[counter], pull.ended)
            if not float(value).is_integer():
                yield Violation("wrong value", reading(pull, counter))
            elif value < least:
                kind = "lost push" if pull.is_final else "stale pull"
                yield Violation(kind, f"{reading(pull, counter)}, after {least} were acknowledged")
            elif value > most:
                yield Violation("doubled push", f"{reading(pull, counter)}, of only {most} pushes")
    if unread:
        yield Violation(
            "unchecked", f"{len(unread)} counters had no final pull: {min(unread)}, ..."
        )


def undone_pulls(pulls: list[Pull]) -> Iterator[Violation]:
    """What one pull has shown stays, even if its push had not been acknowledged yet."""
    by_end = sorted(pulls, key=lambda pull: pull.ended, reverse=True)
    highest: dict[str, Pull] = {}
    for pull in sorted(pulls, key=lambda pull: pull.began):
        while by_end and by_end[-1].ended < pull.began:
            over = by_end.pop()
            for counter, value in over.values.items():
                if counter not in highest or value > highest[counter].values[counter]:
                    highest[counter] = over
        for counter, value in pull.values.items():
            if counter in highest and value < highest[counter].values[counter]:
                earlier = reading(highest[counter], counter)
                yield Violation("pull went back", f"{reading(pull, counter)}, after {earlier}")
