"""Export and import of safetensors files, by the paramctl that the package carries."""

import json
import os
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from paramd._definition import Optimizer
from paramd._errors import InternalError, InvalidError, Outcome, from_library
from paramd._programs import path_of

FilePath = str | os.PathLike[str]

_SIGNS_OF_CHANGE = ("stopped at tensor", "could not be dropped")
_MAYBE_APPLIED = get_args(Outcome).index("maybe_applied")


@dataclass(frozen=True)
class FileTensor:
    """What `export` or `import_` did with one tensor."""

    name: str  # in the file
    variable: str | None  # None if it was skipped
    shape: tuple[int, ...]
    outcome: Literal["written", "assigned", "created", "skipped"]
    reason: str | None  # why it was skipped


def connection_flags(
    address: str, timeout: float | None, files: Mapping[str, FilePath | None]
) -> dict[str, object]:
    """With the environment and the working directory as they are now, since both may change."""
    flags: dict[str, object] = {"server": address, "timeout": timeout or None}
    for name, given in files.items():
        path = os.environ.get(f"PARAMD_{name.upper()}_FILE", "") if given is None else given
        flags[f"{name}-file"] = os.path.abspath(path) if path else ""
    return flags


def optimizer_flags(optimizer: Optimizer | None) -> dict[str, object]:
    if optimizer is None:
        return {}
    if not isinstance(optimizer, Optimizer):
        raise InvalidError(f"optimizer must be a paramd.Optimizer, not {optimizer!r}")
    options = tuple(
        f"{name}={value if isinstance(value, str) else float(value)}"
        for name, value in optimizer.options.items()
    )
    return {"rule": optimizer.rule, "option": options}


def _words(flags: Mapping[str, object]) -> Iterator[str]:
    """None and False leave a flag out, True gives it no value, and a tuple repeats it."""
    for flag, given in flags.items():
        for value in given if isinstance(given, tuple) else (given,):
            if value is not None and value is not False:
                yield f"--{flag}" if value is True else f"--{flag}={value}"


def _run(words: list[str]) -> dict[str, Any]:
    if any("\0" in word for word in words):
        raise InvalidError("a name or a path cannot contain a NUL")
    # In its own session it gets one signal, from here, and so can finish cleaning up.
    with subprocess.Popen(
        [path_of("paramctl"), "--json", *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, log = process.communicate()
        except BaseException:
            process.terminate()
            process.communicate()
            raise
    answer: dict[str, Any] = json.loads(output) if output.endswith(b"}\n") else {}
    if problem := answer.get("error"):
        if problem["code"] == "file":
            raise OSError(problem["message"])
        code = "invalid" if problem["code"] == "usage" else problem["code"]
        # Only the message says how far an import got.
        began = any(sign in problem["message"] for sign in _SIGNS_OF_CHANGE)
        raise from_library(code, _MAYBE_APPLIED if began else 0, -1, problem["message"])
    if process.returncode or not answer:
        last = log.decode(errors="replace").strip().rpartition("\n")[2]
        raise InternalError(f"paramctl ended with {process.returncode}: {last}", "maybe_applied")
    return answer


def transfer(
    command: str, path: FilePath, names: Sequence[str] | None, flags: Mapping[str, object]
) -> list[FileTensor]:
    if names is not None and not names:  # which paramctl would take for all
        raise InvalidError(f"there is nothing to {command}; give None for everything")
    tensors = []
    for tensor in _run([command, *_words(flags), "--", os.fspath(path), *(names or ())])["tensors"]:
        name, outcome = tensor["name"], tensor.get("outcome", "written")
        variable = None if outcome == "skipped" else tensor.get("variable", name)
        if count := tensor.get("not_finite"):
            message = f"paramd export: {count} of the values of {variable!r} are not finite"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        shape = tuple(tensor["shape"])
        tensors.append(FileTensor(name, variable, shape, outcome, tensor.get("reason")))
    return tensors
