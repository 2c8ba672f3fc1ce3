"""The programs that the package carries, and the commands that put two of them on PATH."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def path_of(program: str) -> str:
    return str(Path(__file__).with_name("_bin") / program)


def _become(program: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])


def paramd() -> NoReturn:
    _become("paramd")


def paramctl() -> NoReturn:
    _become("paramctl")
