"""A real Slurm whose controller and nodes are hosts in namespaces of their own.

No packet can leave those namespaces, and all their processes die with this one.
"""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Any

from daemons import output_of, run
from waiting import eventually

NODES = ("node1", "node2", "node3")
ADDRESSES = {name: f"10.78.0.{n}" for n, name in enumerate(("head", *NODES), 1)}
TETHER = ("setpriv", "--pdeathsig=KILL")
UNSHARE = ("unshare", "--uts", "--pid", "--kill-child", "--mount")

# The nodes claim the size that the example asks for. Nothing enforces it, so no cgroup is touched.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/head.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
SlurmdTimeout=300
ReturnToService=2
KillWait=5
NodeName=node[1-3] CPUs=32 RealMemory=65536
PartitionName=all Nodes=ALL Default=YES
"""

HEAD = """
hostname head
mount -t tmpfs slurm /run
mount --bind hosts /etc/hosts
ip link set lo up
ip link add name hub type bridge
ip addr add {address}/24 dev hub
ip link set hub up
mungekey --create --keyfile munge.key
munged --force --key-file "$PWD/munge.key" --socket "$PWD/munge.socket" \
    --pid-file "$PWD/munge.pid" --seed-file "$PWD/munge.seed" --log-file "$PWD/munge.log"
slurmctld -D & wait
"""

WIRING = """
ip netns add {name}
ip link add name {name} type veth peer name eth0 netns {name}
ip link set {name} master hub up
ip -n {name} addr add {address}/24 dev eth0
ip -n {name} link set eth0 up
ip -n {name} link set lo up
"""


def obstacle() -> str | None:
    if os.geteuid():
        return "slurmd needs root"
    trial = run(*UNSHARE, "--net", "sh", "-c", "ip link add type bridge && ip link add type veth")
    return f"cannot make network namespaces: {trial.stderr}" if trial.returncode else None


class Cluster:
    """Its config, state, sockets and logs are in `folder`. It runs until `cleanup` ends."""

    def __init__(self, folder: Path, cleanup: contextlib.ExitStack) -> None:
        self._folder, self._cleanup = folder, cleanup
        self._hosts: dict[str, subprocess.Popen[bytes]] = {}
        # Such variables would point the commands at another Slurm, or change the job.
        foreign = ("SLURM", "SBATCH", "SRUN", "SQUEUE", "SINFO", "SCANCEL", "SCONTROL", "PARAMD")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.environment["SLURM_CONF"] = str(folder / "slurm.conf")
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would call systemd
        hosts = {"localhost": "127.0.0.1", **ADDRESSES}
        (folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in hosts.items()))

        self._start("head", *UNSHARE, "--net", "sh", "-ec", HEAD.format(address=ADDRESSES["head"]))
        eventually(lambda: (folder / "head.pid").exists() or self._hosts["head"].poll() is not None)
        assert self._hosts["head"].poll() is None, (folder / "head.log").read_text()
        for name in NODES:
            self.output_of("sh", "-ec", WIRING.format(name=name, address=ADDRESSES[name]))
            self.power_on(name)
        eventually(lambda: self.output_of("sinfo", "-h", "-o", "%t %D") == f"idle {len(NODES)}\n")

    def on_head(self, *command: object, cwd: Path | None = None) -> list[str]:
        entry = ("nsenter", f"--target={self._hosts['head'].pid}", "--net", "--mount", "--uts")
        return [*entry, "env", f"--chdir={cwd or self._folder}", *map(str, command)]

    def output_of(self, *command: object, **options: Any) -> str:
        return output_of(*self.on_head(*command, **options), env=self.environment)

    def power_on(self, name: str) -> None:
        self.output_of("ip", "link", "set", name, "master", "hub")
        boot = ("--mount-proc", "sh", "-ec", f"hostname {name}; slurmd -D -b -c & wait")
        self._start(name, *self.on_head("nsenter", f"--net=/run/netns/{name}", *UNSHARE, *boot))

    def power_off(self, name: str) -> None:
        """The link goes first, so that nobody hears of the node's end."""
        self.output_of("ip", "link", "set", name, "nomaster")
        self._hosts[name].kill()
        self._hosts[name].wait()

    def _start(self, name: str, *command: str) -> None:
        with (self._folder / f"{name}.log").open("a") as log:
            host = subprocess.Popen(
                [*TETHER, *command], cwd=self._folder, env=self.environment, stdout=log, stderr=log
            )
        self._hosts[name] = self._cleanup.enter_context(host)
        self._cleanup.callback(host.kill)
