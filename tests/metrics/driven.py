"""A shard that a stock client drives, since libparamd would send no bad gradient."""

import sys

from shard import SOURCE, ShardTest

sys.path.append(str(SOURCE / "tests" / "system"))
from stock_client_test import grpc, pack, pb, rows  # noqa: E402


class DrivenTest(ShardTest):
    def start(self, *flags, **options):
        self.shard = super().start(*flags, **options)
        self.channel = self.enterContext(
            grpc.insecure_channel(self.shard.address, [("grpc.enable_http_proxy", 0)])
        )
        return self.shard

    def call(self, method, **fields):
        stub = self.channel.unary_unary(f"/paramd.Paramd/{method}")
        request = getattr(pb, f"{method}Request")(**fields)
        return getattr(pb, f"{method}Reply").FromString(stub(request.SerializeToString(), 60))

    def create(self, name, shape=(5, 2), rule="sgd"):
        self.call("Create", definition=pb.Definition(name=name, shape=shape, rule=rule))

    def push(self, ids, *values, variable="w"):
        self.call("Push", items=[pb.PushItem(rows=rows(ids, variable))], payload=pack(*values))

    def act(self, action, rank, group="train", **fields):
        settings = pb.GroupSettings(
            size=3, mode="STALE", staleness=9, lease_ms=3600_000, step_timeout_ms=3600_000
        )
        self.call(
            "Group",
            group=group,
            settings=settings,
            rank=rank,
            member=rank + 1,
            process="test",
            action=action,
            **fields,
        )
