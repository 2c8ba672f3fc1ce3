"""Submits packaging/slurm/train.sbatch, unchanged, to a real Slurm with three nodes."""

import contextlib
import os
import re
import shutil
import sys
import time
from pathlib import Path

import pytest
from slurm_cluster import Cluster, obstacle

from daemons import BUILD, PARAMCTL, PARAMD, SOURCE, require, run
from waiting import PATIENCE

os.environ["PATH"] += ":/usr/sbin:/sbin"
for program in PARAMD, "slurmctld", "slurmd", "sbatch", "munged", "ip", "openssl":
    require(program)
if cause := obstacle():
    pytest.skip(cause, allow_module_level=True)
torch = pytest.importorskip("torch")

EXAMPLE = SOURCE / "packaging/slurm"
STEPS, SAVE_EVERY = 30, 10
ENDS = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")


class Job:
    """A submission from `folder`. `hold` is a moment at which held_train.py is to wait."""

    def __init__(self, slurm, folder, *options, hold=None, steps=STEPS):
        self.slurm, self.folder, self.state = slurm, folder, folder / "training"
        shutil.copy(EXAMPLE / "train.py", folder / "example.py")
        shutil.copy(Path(__file__).with_name("held_train.py"), folder / "train.py")
        if hold:
            self._hold = folder / f"hold-{hold}"
            self._hold.touch()
            (folder / "held").unlink(missing_ok=True)
        path = f"PATH={folder}/bin:{BUILD}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        submit = ("sbatch", "--parsable", *options, EXAMPLE / "train.sbatch")
        arguments = (f"--steps={steps}", f"--save-every={SAVE_EVERY}")
        self.id = slurm.output_of("env", path, *submit, *arguments, cwd=folder).strip()

    def __getitem__(self, field):
        return re.search(rf"\b{field}=(\S*)", self.scontrol("show", "job"))[1]

    def scontrol(self, *words):
        return self.slurm.output_of("scontrol", *words, self.id)

    def update(self, *fields):
        self.slurm.output_of("scontrol", "update", f"JobId={self.id}", *fields)

    @property
    def log(self):
        path = self.folder / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    @property
    def run_dir(self):
        (path,) = self.state.glob("paramd-run.*")
        return path

    @property
    def steps(self):
        """Those that were begun in this folder, in order."""
        return [int(step) for step in (self.folder / "steps").read_text().split()]

    @property
    def checkpoints(self):
        """The steps of those that the shards have completed."""
        manifests = self.state.glob("jobs/example/optimizer-*/manifest.json")
        return sorted(int(each.parent.name.split("-")[1]) for each in manifests)

    @property
    def weights(self):
        return torch.load(self.state / "model.pt")

    def wait_for(self, condition):
        deadline = time.monotonic() + 2 * PATIENCE
        while True:
            has_ended = self["JobState"] in ENDS
            if condition():
                return
            assert not has_ended and time.monotonic() < deadline, self.log
            time.sleep(0.5)

    def wait_until_held(self):
        self.wait_for((self.folder / "held").exists)

    def release(self):
        self._hold.unlink(missing_ok=True)

    def warn(self):
        """As Slurm does near the time limit."""
        self.slurm.output_of("scancel", "--batch", "--signal=USR1", self.id)
        self.wait_for((self.run_dir / "stop").exists)

    def wait_until_requeued(self):
        self.wait_for(lambda: (self["JobState"], self["Restarts"]) == ("PENDING", "1"))

    def restart(self, *fields):
        """Spares the two minutes for which Slurm keeps a requeued job waiting."""
        time.sleep(1)  # a node refuses a job in the second in which it ended the job's last run
        self.update(*fields, "StartTime=now")

    def check_end(self, state, restarts=0):
        self.wait_for(lambda: self["JobState"] in ENDS)
        assert (self["JobState"], int(self["Restarts"])) == (state, restarts), self.log
        assert self["ExitCode"] == ("0:0" if state == "COMPLETED" else "1:0")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        cluster = Cluster(tmp_path_factory.mktemp("slurm"), cleanup)
        cluster.environment["PYTHONPATH"] = str(SOURCE / "client/python")
        cluster.environment["PYTHONWARNINGS"] = "error:paramd"  # makes its warnings errors
        yield cluster


@pytest.fixture(scope="module")
def undisturbed(slurm, tmp_path_factory):
    """It runs while the first test's job does, on the same nodes."""
    return Job(slurm, tmp_path_factory.mktemp("undisturbed"), "--nodelist=node[1-2]", hold="step-1")


@pytest.fixture
def check_weights(undisturbed):
    def check(job, tolerance=0.0):
        undisturbed.release()
        undisturbed.check_end("COMPLETED")
        assert undisturbed.steps == span(1, STEPS)
        assert "0.weight" in job.weights  # the table
        torch.testing.assert_close(job.weights, undisturbed.weights, rtol=0, atol=tolerance)

    return check


def span(first, last):
    return list(range(first, last + 1))


def status_of(job, token_file):
    """What a client on another host gets, which trusts the job's CA."""
    address = re.findall(r"the shards are at (\S+),", job.log)[-1]
    flags = (f"--server={address}", f"--ca-file={job.run_dir}/ca.crt", f"--token-file={token_file}")
    command = job.slurm.on_head(PARAMCTL, "status", "--timeout=60", *flags)
    return run(*command, env=job.slurm.environment)


def test_the_time_limit_requeues_it_and_it_goes_on_elsewhere(
    slurm, tmp_path, undisturbed, check_weights
):
    job = Job(slurm, tmp_path, "--nodelist=node[1-2]", hold="step-13")
    job.wait_until_held()
    job.update("TimeLimit=5")  # so Slurm sends its warning at its next look at the limits

    # Meanwhile: two jobs share the nodes, and each lets in only those who have its token.
    undisturbed.wait_until_held()
    assert status_of(job, job.run_dir / "reader.token").returncode == 0
    for token_file, error in [
        ("", "takes a token"),
        (undisturbed.run_dir / "admin.token", "does not know the token"),
    ]:
        refused = status_of(job, token_file)
        assert refused.returncode == 1 and error in refused.stdout + refused.stderr
    undisturbed.release()
    for path in job.state, job.run_dir, job.run_dir / "shard.key", job.run_dir / "admin.token":
        assert path.stat().st_mode & 0o077 == 0

    job.wait_for((job.run_dir / "stop").exists)
    job.release()
    job.wait_until_requeued()
    job.restart("TimeLimit=60", "ReqNodeList=node[2-3]")
    job.check_end("COMPLETED", restarts=1)
    assert job["NodeList"] == "node[2-3]" and "resumed from step 13" in job.log
    assert job.steps == span(1, STEPS)
    check_weights(job)
    assert not list(job.state.glob("paramd-run.*"))
    assert job.checkpoints == [STEPS]


def test_a_requeue_in_mid_save_and_a_second_job_do_no_harm(slurm, tmp_path, check_weights):
    job = Job(slurm, tmp_path, hold="write-20")
    job.wait_until_held()
    assert job.checkpoints == [10, 20]  # and state.pt is still of step 10
    second = Job(slurm, tmp_path)
    second.check_end("FAILED")
    assert "is another job using it?" in second.log

    job.scontrol("requeue")
    job.wait_until_requeued()
    job.release()
    second = Job(slurm, tmp_path)
    second.check_end("FAILED")
    assert f"belongs to job {job.id}" in second.log

    job.restart()
    job.check_end("COMPLETED", restarts=1)
    assert job.steps == span(1, 20) + span(11, STEPS)
    check_weights(job)


def test_a_node_fails(slurm, tmp_path, check_weights):
    job = Job(slurm, tmp_path, "--nodelist=node[2-3]", hold="step-15")
    job.wait_until_held()
    slurm.power_off("node3")
    # As Slurm would after SlurmdTimeout.
    slurm.output_of("scontrol", "update", "NodeName=node3", "State=DOWN", "Reason=off")
    job.wait_until_requeued()
    job.release()
    job.restart("ReqNodeList=node[1-2]")
    job.check_end("COMPLETED", restarts=1)
    assert job.steps == span(1, 14) + span(11, STEPS)
    check_weights(job)


def test_a_failed_save_ends_it_and_it_resumes_on_fewer_nodes(slurm, tmp_path, check_weights):
    job = Job(slurm, tmp_path, hold="step-13")
    job.wait_until_held()
    link = job.run_dir / "jobs"
    link.unlink()
    link.touch()  # a file, where the shards need a directory
    job.warn()
    job.release()
    job.check_end("FAILED")
    assert "Not a directory" in job.log and "training failed" in job.log

    job = Job(slurm, tmp_path, "--nodes=1", hold=f"step-{STEPS}")
    job.wait_until_held()
    job.warn()  # in the last step, which needs no requeue
    job.release()
    job.check_end("COMPLETED")
    assert job.steps == span(1, 13) + span(11, STEPS)
    check_weights(job, tolerance=1e-5)  # one worker sums a batch in another order than two


def test_a_shard_that_does_not_start_ends_it(slurm, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/paramd").write_text(
        f'#!/bin/sh\n[ "$SLURM_NODEID" = 0 ] || set -- "$@" --threads=many\nexec "{PARAMD}" "$@"\n'
    )
    (tmp_path / "bin/paramd").chmod(0o755)
    job = Job(slurm, tmp_path)
    job.check_end("FAILED")
    assert "'many' is not a whole number" in job.log and "a shard did not start" in job.log


def test_a_script_that_fails_ends_it(slurm, tmp_path):
    job = Job(slurm, tmp_path, "--nodes=1", steps="many")
    job.check_end("FAILED")
    assert "invalid int value" in job.log and "training failed" in job.log
