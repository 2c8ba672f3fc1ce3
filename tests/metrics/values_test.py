"""What the metrics say."""

import math
import os
import socket
import time

import pytest

from daemons import STANDIN_PARAMD, require
from scraping import endpoint_of, get, scrape
from stock import act_in_group, call, connect, create, grpc, pack, pb, push, rows
from waiting import eventually


@pytest.fixture
def shard(start):
    return start()


@pytest.fixture
def channel(shard):
    return connect(shard)


def test_requests_are_counted_by_operation(shard, channel):
    create(channel, "w", shape=(5, 1000))
    for _ in range(3):
        push(channel, rows([1]), pack(*[1] * 1000))
    with pytest.raises(grpc.RpcError):
        push(channel, rows([1], "absent"), pack(1))
    call(channel, "Pull", items=[pb.PullItem(rows=rows([0, 1]))])
    now = scrape(shard)
    assert now.one("paramd_requests_total", operation="push") == 4
    assert now.all("paramd_request_errors_total") == [1]
    now.one("paramd_request_errors_total", operation="push", code="not_found")
    assert 12000 < now.one("paramd_received_bytes_total", operation="push") < 12400
    assert 8000 < now.one("paramd_sent_bytes_total", operation="pull") < 8100
    buckets = now.all("paramd_request_duration_seconds_bucket", operation="push")
    assert (buckets, buckets[-1]) == (sorted(buckets), 4)
    assert now.one("paramd_request_duration_seconds_sum", operation="push") > 0
    assert now.one("paramd_pushed_rows_total") == 3
    assert now.one("paramd_pulled_rows_total") == 2


def test_variables_come_and_go(shard, channel):
    create(channel, "w")
    create(channel, "frozen", rule="")
    shard.paramctl("create", "keys", "--shape=keyed,2", "--rule=sgd")
    push(channel, rows([7, -1, 7], "keys"), pack(*range(6)))
    now = scrape(shard)
    assert now.all("paramd_variable_rows") == [5, 2, 5]
    assert now.one("paramd_variable_memory_bytes", variable="w") == 40
    assert now.all("paramd_variable_step") == [1, 0]
    shard.paramctl("drop", "w")
    assert scrape(shard).all("paramd_variable_rows", variable="w") == []
    brief = scrape(shard, "/metrics?variables=false")
    assert brief.one("paramd_variables") == 2
    assert "variable=" not in brief.text


def test_names_stay_text(shard, channel):
    names = ['a"b\\n\\', '"} 1 x{y="', "%s%n", "重み\u202e", '"' * 255]
    for name in names:
        create(channel, name)
        act_in_group(channel, "JOIN", 0, group=name)
    now = scrape(shard)
    for name in names:
        assert now.one("paramd_variable_rows", variable=name) == 5
        assert now.one("paramd_group_workers", group=name, state="working") == 1


def check_norms(shard):
    channel = connect(shard)
    create(channel, "w")
    assert scrape(shard).all("paramd_gradient_norm") == []
    push(channel, rows([2, 2]), pack(1, 1, 2, 3))
    push(channel, rows([0]), pack(100, 100))
    assert scrape(shard).one("paramd_gradient_norm") == 5
    push(channel, rows(), pack(*range(10)))
    norm = scrape(shard).one("paramd_gradient_norm")
    assert norm == pytest.approx(math.sqrt(285), abs=5e-8)


def test_the_norm_is_of_the_first_push_after_a_scrape(shard):
    check_norms(shard)


def test_a_gpu_shard_has_the_norm_and_its_memory(start):
    require(STANDIN_PARAMD)
    shard = start("--device=cuda:0", program=STANDIN_PARAMD)
    check_norms(shard)
    before = scrape(shard).one("paramd_gpu_memory_used_bytes")
    create(connect(shard), "big", shape=(1024, 256))
    now = scrape(shard)
    assert now.one("paramd_gpu_memory_used_bytes") - before == 1 << 20
    assert now.one("paramd_gpu_memory_size_bytes") == 16 << 30


def test_the_norm_covers_all_chunks_of_a_push(shard, channel, tmp_path):
    side = 1024
    create(channel, "w", shape=(side, side))
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({side}, {side})}}"
    file = tmp_path / "gradient.npy"
    file.write_bytes(b"\x93NUMPY\1\0v\0" + f"{header:117}\n".encode() + pack(2) * side**2)
    shard.paramctl("push", "w", file)
    now = scrape(shard)
    assert now.one("paramd_requests_total", operation="push") > 1
    assert now.one("paramd_gradient_norm") == 2 * side


def test_only_bad_numbers_are_refused_gradients(shard, channel):
    create(channel, "w")
    bad_numbers = [([0], 1, math.nan), ([0], math.inf, 1), ([0], 1e30, 1)]
    too_large_a_sum = ([0, 0], 1e19, 0, 1e19, 0)
    for ids, *values in [*bad_numbers, too_large_a_sum, ([99], 1, 1), ([0], 1)]:
        with pytest.raises(grpc.RpcError):
            push(channel, rows(ids), pack(*values))
    write = pb.WriteItem(rows=rows([0]))
    with pytest.raises(grpc.RpcError):
        call(channel, "Write", items=[write], payload=pack(1, math.nan))
    assert scrape(shard).one("paramd_refused_gradients_total") == 4


def test_workers_lag(shard, channel):
    act_in_group(channel, "JOIN", 0)
    act_in_group(channel, "JOIN", 1)
    for token in (1, 2, 3):
        act_in_group(channel, "STEP", 0, token=token)
    act_in_group(channel, "STEP", 1, token=4)
    now = scrape(shard)
    assert now.one("paramd_group_step") == 3
    assert now.all("paramd_worker_lag_steps") == [0, 2]
    assert now.one("paramd_group_workers", state="expected") == 1


def test_checkpoints_are_known_after_a_restart(start, tmp_path):
    shard = start("--data-dir", tmp_path)
    channel = connect(shard)

    def state(restart=False):
        if restart:
            shard.stop()
            shard.start()
        now = scrape(shard)
        saved = now.one("paramd_checkpoint_timestamp_seconds")
        since = saved or now.one("process_start_time_seconds")
        assert 0 < now.one("paramd_checkpoint_age_seconds") <= time.time() - since
        return saved, now.one("paramd_checkpoint_behind")

    assert state() == (0, 0)
    create(channel, "w")
    assert state(restart=True) == (0, 1)
    before = time.time()
    shard.paramctl("save", "first")
    first, behind = state()
    assert before <= first <= time.time() and not behind
    assert state(restart=True) == (first, 0)
    shard.paramctl("set", "w", "lr=1")
    assert state() == (first, 1)

    shard.paramctl("save", "damaged")
    assert state()[0] > first
    shard.kill()
    os.truncate(next(tmp_path.glob("checkpoints/damaged/*.safetensors")), 9)
    shard.start()
    assert state()[0] == first


def test_a_scrape_is_answered_during_a_restore(start, tmp_path):
    shard = start("--data-dir", tmp_path)
    channel = connect(shard)
    create(channel, "w")
    shard.paramctl("save", "saved")

    def run(phase, **fields):
        request = {"task": 1, "kind": "RESTORE", "name": "saved", "phase": phase, **fields}
        eventually(lambda: call(channel, "Checkpoint", **request).state == 1)

    run("BEGIN")
    run("VERIFY", payload=(tmp_path / "checkpoints/saved/manifest.json").read_bytes())
    run("LOAD")
    now = scrape(shard)
    assert (now.one("paramd_serving"), now.all("paramd_variable_rows")) == (0, [])
    run("OPEN")
    now = scrape(shard)
    assert (now.one("paramd_serving"), now.all("paramd_variable_rows")) == (1, [5])


def test_stalled_scrapes_are_limited_and_outlast_their_variables(start, tmp_path, cleanup):
    """The text is about 10 MB, which no socket's buffers take."""
    shard = start("--data-dir", tmp_path)
    channel = connect(shard)
    count = 3000
    for number in range(count):
        create(channel, f"{number:05}" + '"' * 250)
    assert len(scrape(shard).all("paramd_variable_rows")) == count
    host, port = endpoint_of(shard).split(":")
    readers = [cleanup.enter_context(socket.socket()) for _ in range(4)]
    for reader in readers:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.connect((host, int(port)))
        reader.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        assert b"200" in reader.recv(20)
    assert get(shard) == (503, "too many scrapes at once\n")
    shard.paramctl("save", "saved")
    shard.paramctl("restore", "saved")
    readers[0].close()
    eventually(lambda: get(shard, "/metrics?variables=false")[0] == 200)
