"""Runs a program as two workers."""

import os
import subprocess
import sys


def torchrun(program, *arguments):
    """Returns their output."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with subprocess.Popen(
        [*command, program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
    ) as launcher:
        try:
            output, _ = launcher.communicate(timeout=600)
        finally:
            launcher.terminate()  # unlike a kill, this lets it stop its workers
    assert launcher.returncode == 0, output
    return output
