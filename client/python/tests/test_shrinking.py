"""A keyed table gives back the memory of keys that are gone, and nothing that reads it notices."""

import contextlib
import re
import threading
from pathlib import Path

import numpy as np
import pytest

import paramd
from daemons import PARAMD, STANDIN_PARAMD, Daemon, require
from support import Cluster, all_keys
from waiting import eventually

MIB = 1 << 20
ADAM = paramd.Optimizer("lazy_adam", lr=0.1, average=0.5)
SANITIZED = PARAMD.exists() and bool(re.search(rb"__[at]san_init", PARAMD.read_bytes()))


def resident_bytes(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024


def counted_bytes(ps):
    return sum(shard.memory_bytes for shard in ps.status().shards)


def state_of(table, keys):
    slots = [table.slot(name, keys) for name in ("m", "v", "average")]
    return [values.tobytes() for values in (table.pull(keys, read_only=True), *slots)]


def test_a_table_that_is_evicted_gives_its_memory_to_the_system_and_the_limit():
    with Cluster(1, "--threads=2", "--memory-limit=400M") as cluster, cluster.connect() as ps:
        options = {"optimizer": ADAM, "max_rows": 200_000, "when_full": "evict"}
        table = ps.create("table", (None, 64), init=paramd.Normal(), **options)
        for first in range(0, 200_000, 4000):
            table.pull(range(first, first + 4000))
        with pytest.raises(paramd.ExhaustedError):
            ps.create("other", (200, MIB // 4))
        full = resident_bytes(cluster.shards[0])
        table.set(max_rows=1002)
        eventually(lambda: counted_bytes(ps) < 3 * MIB)
        assert len(all_keys(table)) == 1002
        eventually(lambda: SANITIZED or resident_bytes(cluster.shards[0]) < full - 180 * MIB)
        ps.create("other", (200, MIB // 4))


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_rows_that_move_stay_right_for_scans_followers_and_pushes(device):
    program = PARAMD if device == "cpu" else STANDIN_PARAMD
    require(program)
    flags = "--listen=127.0.0.1:0", "--threads=2", f"--device={device}"
    with Daemon(*flags, program=program) as daemon, paramd.connect(daemon.address) as ps:
        table = ps.create("table", (None, 512), optimizer=ADAM)
        twin = ps.create("twin", (None, 512), optimizer=ADAM)
        keys = np.arange(3000)
        kept = keys[::5]
        gradient = np.random.default_rng(1).normal(size=(len(kept), 512)).astype(np.float32)
        table.pull(keys)
        for each in table, twin:
            each.push(gradient, ids=kept)

        # A scan and a round that have begun, and stand still while the rows move.
        scan = table.scan(batch_size=50)
        scanned = next(scan).tolist()
        with ps.follow([table], interval=0.01) as follower:
            changes = follower.round()
            taken = [next(changes)]
            full = table.describe().memory_bytes
            table.delete(np.setdiff1d(keys, kept))
            eventually(lambda: table.describe().memory_bytes < full / 3)
            taken += changes

        scanned += [key for batch in scan for key in batch.tolist()]
        assert sorted(key for key in scanned if key % 5 == 0) == kept.tolist()
        copy = {}
        for change in taken:
            for key in change.deleted.tolist():
                copy.pop(key, None)
            copy.update(zip(change.ids.tolist(), change.values, strict=True))
        assert sorted(copy) == kept.tolist()
        assert np.array_equal([copy[key] for key in kept.tolist()], twin.pull(kept))
        for each in table, twin:  # it grows again
            each.push(gradient, ids=kept + np.arange(len(kept)) % 2)
        assert state_of(table, keys) == state_of(twin, keys)


def test_saves_and_pushes_go_on_while_a_table_shrinks(tmp_path):
    with Cluster(2, "--threads=2", "--data-dir", tmp_path) as cluster, cluster.connect() as ps:
        table = ps.create("table", (None, 64), optimizer=paramd.Optimizer("sgd", lr=1))
        keys = np.arange(80_000)
        kept = keys[::4]
        table.assign(np.repeat(keys.astype(np.float32)[:, None], 64, axis=1), ids=keys)
        full = table.describe().memory_bytes
        table.delete(np.setdiff1d(keys, kept))
        stop, pushes = threading.Event(), []

        def push():
            gradient = np.zeros((len(kept), 64), np.float32)
            gradient[:, 1] = -1
            while not stop.wait(0.01):
                pushes.append(table.push(gradient, ids=kept))

        def save_until_small():
            ps.save("latest")
            shards = [safetensors_rows(path) for path in tmp_path.rglob("*.safetensors")]
            saved_keys, rows = (np.concatenate(parts) for parts in zip(*shards, strict=True))
            assert np.array_equal(np.sort(saved_keys), kept)
            assert np.array_equal(rows[:, 0], saved_keys)
            return table.describe().memory_bytes < full / 2

        with contextlib.ExitStack() as running:
            pusher = threading.Thread(target=push)
            pusher.start()
            running.callback(pusher.join)
            running.callback(stop.set)
            eventually(save_until_small)
        assert np.array_equal(table.pull(kept)[:, 1], kept + len(pushes))


def safetensors_rows(path):
    tensors = pytest.importorskip("safetensors.numpy").load_file(path)
    return tensors["keys/table"], tensors["weights/table"]


@pytest.mark.parametrize(("rows", "batch_size"), [(600, 1), (5000, 7), (300_000, 65536)])
def test_a_scan_gives_each_key_once_in_batches_of_any_size(ps, rows, batch_size):
    table = ps.create("table", (None, 1))
    table.pull(range(rows))
    batches = list(table.scan(batch_size))
    assert max(map(len, batches)) <= batch_size
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(rows))
