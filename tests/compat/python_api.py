"""python_api.py MODULE: prints, as JSON, what a program may rely on in that module.

`facts` may only grow. `needs` has the arguments that each function cannot do without, which may
only shrink.
"""

import importlib
import inspect
import json
import re
import sys
from collections.abc import Callable
from typing import Any

# The package makes these for the caller, so their constructors are its own affair.
MADE_BY_THE_PACKAGE = {
    *("Changes", "Checkpoint", "Client", "Description", "Follower", "Future", "Group"),
    *("LocalCluster", "Replica", "ReplicaStatus", "ReplicaVariable", "ShardStatus", "Status"),
    *("Step", "Variable", "WorkerStatus"),
}
PROTOCOL_METHODS = {"__contains__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__"}

facts: list[str] = []
needs: dict[str, list[str]] = {}


def describe_function(name: str, function: Callable[..., Any]) -> None:
    facts.append(f"{name} can be called")
    needs[name] = []
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            facts.append(f"{name} takes {parameter.kind.description} arguments")
            continue
        if parameter.kind != parameter.KEYWORD_ONLY:
            facts.append(f"{name} takes {parameter.name} at position {position}")
        if parameter.kind != parameter.POSITIONAL_ONLY:
            facts.append(f"{name} takes {parameter.name} by name")
        if parameter.default is parameter.empty:
            needs[name].append(parameter.name)
        else:
            facts.append(f"{name} has the default {parameter.name}={parameter.default!r}")


def attributes_of(kind: type) -> set[str]:
    """Those that the package's own classes define, or assign to an instance."""
    names = set()
    for base in kind.__mro__:
        if base.__module__.startswith("paramd"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(
                re.findall(r"\bself\.(\w+)(?=: .* = | = |, .* = )", inspect.getsource(base))
            )
    return {name for name in names if not name.startswith("_") or name in PROTOCOL_METHODS}


def describe_class(name: str, kind: Any) -> None:
    for base in kind.__mro__:
        if not base.__module__.startswith("paramd"):
            facts.append(f"{name} is a {base.__module__}.{base.__name__}")
        elif base.__name__ in sys.modules["paramd"].__all__:
            facts.append(f"{name} is a paramd.{base.__name__}")
    if issubclass(kind, tuple):  # callers unpack it, so it cannot grow
        facts.append(f"{name} unpacks to {getattr(kind, '_fields', ())}")
    # A warning takes what Python's own do, for which there is no signature.
    if kind.__name__ not in MADE_BY_THE_PACKAGE and not issubclass(kind, Warning):
        describe_function(name, kind)
    for attribute in attributes_of(kind):
        facts.append(f"{name} has {attribute}")
        value = getattr(kind, attribute, None)
        if inspect.isfunction(value):
            describe_function(f"{name}.{attribute}", value)
        elif isinstance(value, str):  # such as an error's code
            facts.append(f"{name}.{attribute} is {value!r}")


def main(module_name: str) -> None:
    module = importlib.import_module(module_name)
    for name in module.__all__:
        value = getattr(module, name)
        facts.append(f"{module_name} exports {name}")
        if inspect.isclass(value):
            describe_class(f"{module_name}.{name}", value)
        elif callable(value):
            describe_function(f"{module_name}.{name}", value)
    json.dump({"facts": facts, "needs": needs}, sys.stdout)


if __name__ == "__main__":
    main(sys.argv[1])
