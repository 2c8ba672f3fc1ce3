"""A stock client's part in a sync step, as one shard sees it."""

from stock import call, pb, push

INSTANCE = 7


def stage(channel, gradient, selection, payload, step=1, rank=0, member=1, **fields):
    tag = pb.Staged(instance=INSTANCE, step=step, gradient=gradient, rank=rank, member=member)
    push(channel, selection, payload, staged=tag, **fields)


def apply(channel, *gradients, step=1, **fields):
    verdict = pb.Verdict(instance=INSTANCE, step=step, gradients=gradients)
    call(channel, "Apply", verdict=verdict, **fields)
