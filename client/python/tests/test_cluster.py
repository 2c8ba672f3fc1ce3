"""local_cluster's daemons live exactly as long as they should."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import paramd
from support import is_running, start_python
from waiting import eventually


def test_it_takes_settings_and_stops_with_its_block():
    with paramd.local_cluster(3, cluster_name="mine") as cluster, cluster.connect() as ps:
        pids = cluster.pids
        assert (ps.status().name, len(ps.status().shards)) == ("mine", 3)
        os.kill(pids[0], signal.SIGSTOP)
    assert not any(map(is_running, pids))


def test_a_shard_restarts_at_its_address_as_after_a_crash(tmp_path):
    with paramd.local_cluster(data_dir=tmp_path) as cluster, cluster.connect() as ps:
        w = ps.create("w", 64, init=1, layout="spread")
        ps.save("ones")
        w.assign([2] * 64)
        before = cluster.pids
        cluster.restart(1)
        assert cluster.pids[0] == before[0] and not is_running(before[1])
        with pytest.raises(paramd.StateLostError):
            w.pull()
        assert set(w.pull()) == {1, 2}
        assert [shard.address for shard in ps.status().shards] == cluster.addresses


def test_a_bad_setting_is_explained():
    with pytest.raises(paramd.InvalidError, match="'many' is not a whole number"):
        paramd.local_cluster(threads="many")
    with pytest.raises(paramd.InvalidError, match="shards"):
        paramd.local_cluster(0)


def test_it_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        cluster = pool.submit(paramd.local_cluster).result()
    with cluster, cluster.connect() as ps:
        assert [shard.code for shard in ps.status().shards] == ["ok", "ok"]


@pytest.mark.parametrize("ending", ["kill", "exit"])
def test_it_ends_with_python_though_a_forked_child_lives(ending):
    program = """
        import os, sys, paramd
        cluster = paramd.local_cluster()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(*cluster.pids)
        if sys.argv[1] == "kill":
            os.kill(os.getpid(), 9)
    """
    with start_python(program, ending) as child:
        pids = [int(pid) for pid in child.stdout.readline().split()]
        assert len(pids) == 2
        eventually(lambda: not any(map(is_running, pids)))


def test_it_survives_ctrl_c():
    program = """
        import signal, time, paramd
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ps = paramd.local_cluster().connect()
        try:
            print("ready")
            time.sleep(60)
        except KeyboardInterrupt:
            time.sleep(0.3)  # in which they would stop, if the signal had reached them
            print(*(shard.code for shard in ps.status().shards))
    """
    with start_python(program) as child:
        assert child.stdout.readline() == "ready\n"
        os.killpg(child.pid, signal.SIGINT)
        assert child.stdout.readline() == "ok ok\n"
