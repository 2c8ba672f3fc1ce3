"""The chart's hook, under the image's shell, with a paramctl that fails when it is told to."""

import os

import pytest

from container import CHART
from daemons import require, run

require("busybox")

# Pod 2 is the primary until it is drained.
PARAMCTL = r"""#!/bin/sh
echo "$1" >>calls
[ "$(wc -l <calls)" != "$FAILING_CALL" ] || exit 1
role="primary 0"
! grep -q drain calls || role="spare - drained"
case $1 in
nodes) printf '%s\n' "NODE ZONE SHARD ROLE" "ps-0.x:1 a 0 standby" "ps-1.x:1 b - spare" \
    "ps-2.x:1 c 0 $role" "" "SHARD TERM" "0 1" ;;
checkpoints) echo "a name  2026-01-01T00:00:00Z  named  $SAVED_SHARDS  0  16 B  0" ;;
esac
"""


@pytest.fixture
def hook(tmp_path):
    (tmp_path / "paramctl").write_text(PARAMCTL)
    (tmp_path / "paramctl").chmod(0o755)

    def call(phase, failing_call=0, saved_shards=1):
        (tmp_path / "calls").write_text("")
        values = {"SHARDS": 1, "STANDBYS": 1, "PODS": 2, "SECONDS_ALLOWED": 9}
        values |= {"FAILING_CALL": failing_call, "SAVED_SHARDS": saved_shards}
        env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"} | {k: str(v) for k, v in values.items()}
        done = run("busybox", "sh", CHART / "resize.sh", phase, cwd=tmp_path, env=env)
        return done.returncode, (tmp_path / "calls").read_text().split()

    return call


def test_a_shrink_fails_if_any_of_its_calls_does(hook):
    status, calls = hook("before")
    assert status == 0 and calls.index("drain") < calls.index("save")
    for failing_call in range(1, len(calls) + 1):
        assert hook("before", failing_call) == (1, calls[:failing_call])


@pytest.mark.parametrize(("saved_shards", "saves"), [(1, False), (2, True)])
def test_a_second_try_makes_the_save_that_the_first_did_not(hook, saved_shards, saves):
    status, calls = hook("after", saved_shards=saved_shards)
    assert (status, "save" in calls) == (0, saves)
