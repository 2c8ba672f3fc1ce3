"""Puts a managed cluster through moves, kills, freezes and cut links, and checks what clients saw.

It exits with 0 if every promise held, 1 if one did not, and 77 if it cannot run on this host.
"""

import argparse
import importlib.util
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
EXIT_SKIPPED = 77
PROGRAMS = ("etcd", "ip", "nft", "nsenter", "protoc", "setpriv", "unshare")
MODULES = ("grpc", "pytest")  # for the stock client


def duration(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smh])", text)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90s, 1m or 2h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2]]


def isolated(*command: object) -> list[str]:
    """The command gets a network of its own, and all that it starts dies with it, or with us."""
    return [
        *("setpriv", "--pdeathsig=KILL", "unshare"),
        *(() if os.geteuid() == 0 else ("--map-root-user",)),
        *("--net", "--mount", "--pid", "--kill-child", "--mount-proc", *map(str, command)),
    ]


def obstacle() -> str | None:
    missing = [name for name in PROGRAMS if not shutil.which(name)]
    missing += [name for name in MODULES if not importlib.util.find_spec(name)]
    if missing:
        return f"it needs {', '.join(missing)}"
    script = "ip link add name a type bridge && ip link add type veth && nft add table bridge a"
    trial = subprocess.run(isolated("sh", "-c", script), capture_output=True, text=True)
    return (
        f"it cannot make network namespaces: {trial.stderr.strip()}" if trial.returncode else None
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run chaos", description=__doc__)
    parser.add_argument("time", nargs="?", type=duration, default="1m", help="default 1m")
    parser.add_argument(
        "seed", nargs="?", type=int, default=random.randrange(10**9), help="default: random"
    )
    arguments = parser.parse_args()

    os.environ["PATH"] += ":/usr/sbin:/sbin"
    if cause := obstacle():
        print(f"skipped: {cause}")
        return EXIT_SKIPPED
    paths = (str(HERE.parent / "support"), os.environ.get("PYTHONPATH"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ |= {"GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "ERROR"}
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    command = isolated(sys.executable, "-Bu", HERE / "harness.py", arguments.time, arguments.seed)
    return subprocess.run(command, stdin=subprocess.DEVNULL, start_new_session=True).returncode


if __name__ == "__main__":
    sys.exit(main())
