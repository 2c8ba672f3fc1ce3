"""What paramctl makes of states that sound nodes do not stay in. The nodes here are stand-ins."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from daemons import PARAMCTL, free_address, run
from stock import grpc, pb
from waiting import PATIENCE


class StandIns:
    """A settled shard with one standby, until a test changes what its nodes say."""

    def __init__(self, cleanup):
        self.primary, self.standby = addresses = free_address(), free_address()
        self.map = pb.ClusterMap(name="paramd", id=1, stamp=1, owners=[0] * 1024, terms=[2])
        self.map.addresses.append(self.primary)
        self.map.lives.append(1)
        self.map.nodes.extend(addresses)
        self.map.node_shards.extend([0, 0])
        entry = pb.ShardEntry(term=2, primary=self.primary, standbys=[self.standby])
        self.says = {
            address: pb.NodesReply(
                standbys=1,
                shard_count=1,
                wanted_shards=1,
                shards=[entry],
                own={"address": address, "role": role},
            )
            for address, role in zip(addresses, ("PRIMARY", "STANDBY"), strict=True)
        }
        self.says[self.primary].replication.CopyFrom(
            pb.Replication(term=2, standbys=1, wanted=1, settled=True)
        )
        self.says[self.primary].links.add(address=self.standby, role="STANDBY")
        self.compared = pb.ManageReply(done=True, standbys=1, variables=1)
        self.actions = []
        self.on_manage = lambda: None
        for address in addresses:
            cleanup.callback(self._serve(address).stop, None)

    def _serve(self, address):
        def answer(requests, _):
            for request in requests:
                kind = request.WhichOneof("request")
                if kind == "manage":
                    self.actions.append(request.manage.action)
                    self.on_manage()
                replies = {
                    "hello": pb.HelloReply(cluster=self.map, not_primary=True),
                    "status": pb.StatusReply(),
                    "nodes": self.says[address],
                    "manage": self.compared,
                }
                yield pb.StreamReply(id=request.id, **{kind: replies[kind]})

        codecs = pb.StreamRequest.FromString, pb.StreamReply.SerializeToString
        methods = {"Stream": grpc.stream_stream_rpc_method_handler(answer, *codecs)}
        handler = grpc.method_handlers_generic_handler("paramd.Paramd", methods)
        server = grpc.server(ThreadPoolExecutor(4), [handler])
        server.add_insecure_port(address)
        server.start()
        return server

    def tell_all(self, **fields):
        for reply in self.says.values():
            reply.MergeFrom(pb.NodesReply(**fields))

    def ctl(self, *words):
        return run(PARAMCTL, f"--server={self.standby}", f"--timeout={PATIENCE}", *words)

    def report(self, *words):
        return json.loads(self.ctl("--json", *words).stdout)


@pytest.fixture
def nodes(cleanup):
    stand_ins = StandIns(cleanup)
    assert stand_ins.report("nodes")["settled"]
    return stand_ins


def test_a_difference_fails_compare(nodes):
    assert nodes.ctl("compare").returncode == 0
    difference = {"standby": nodes.standby, "variable": "emb", "pieces": 3}
    nodes.compared.differences.add(**difference)
    done = nodes.ctl("compare")
    assert done.returncode == 1 and "differs in 3 pieces, first in 'emb'" in done.stdout
    found = nodes.report("compare")
    assert not found["equal"] and found["error"]["code"] == "different"
    assert found["shards"][0]["differences"] == [difference]


def test_a_primary_of_an_older_term_is_not_shown_as_one(nodes):
    stale = nodes.says[nodes.standby]
    stale.own.role = pb.Node.PRIMARY
    stale.replication.CopyFrom(pb.Replication(term=1, standbys=1, wanted=1, settled=True))
    found = nodes.report("nodes")
    assert not found["settled"] and found["shards"][0]["primary"] == nodes.primary
    assert [node["role"] for node in found["nodes"]] == ["primary", "syncing"]


def test_a_newer_number_of_standbys_unsettles_it(nodes):
    nodes.says[nodes.standby].MergeFrom(pb.NodesReply(version=1, standbys=2))
    found = nodes.report("nodes")
    assert (found["settled"], found["standbys"]) == (False, 2)


def test_a_fill_shows_its_progress(nodes):
    link = nodes.says[nodes.primary].links[0]
    link.MergeFrom(pb.Node(role="SYNCING", filled_bytes=1 << 20, total_bytes=4 << 20))
    assert "filled 1.0 MiB of 4.0 MiB" in nodes.ctl("nodes").stdout
    assert not nodes.report("nodes")["settled"]


def test_recover_asks_for_nothing_while_a_standby_answers(nodes):
    nodes.says[nodes.primary].own.MergeFrom(pb.Node(role="SPARE", shard=-1))
    assert nodes.report("recover", 0)["error"]["code"] == "conflict"
    assert not nodes.actions


def test_a_shard_that_is_being_added_is_not_lost(nodes):
    nodes.tell_all(version=1, wanted_shards=2)
    found = nodes.report("nodes")
    assert not found["settled"] and len(found["shards"]) == 1
    assert "need 4 nodes, and the cluster has 2" in found["move"]["problem"]
    assert "recover" not in nodes.ctl("nodes").stdout
    assert "is being added" in nodes.report("recover", 1)["error"]["message"]
    assert not nodes.actions


def test_it_is_not_settled_until_memory_and_nodes_are_given_back(nodes):
    nodes.says[nodes.primary].replication.tidying = True
    assert nodes.report("nodes")["move"]["phase"] == "tidying"
    nodes.says[nodes.primary].replication.tidying = False
    nodes.says[nodes.standby].own.shard = 200
    found = nodes.report("nodes")
    assert not found["settled"] and found["move"]["phase"] == "tidying"
    assert "its shard is being removed" in nodes.ctl("nodes").stdout


def test_a_cancel_that_loses_to_the_switch_says_so(nodes):
    nodes.tell_all(version=1, wanted_shards=2)
    nodes.on_manage = lambda: nodes.tell_all(version=2, shard_count=2)
    error = nodes.report("scale", "--cancel")["error"]
    assert error["code"] == "conflict" and "too late" in error["message"]
