"""Includes point down the layers of docs/architecture.md, and no modules form a circle."""

import graphlib
import re
from pathlib import Path, PurePosixPath

import pytest

SOURCE = Path(__file__).resolve().parents[2]
PUBLIC_HEADER = "client/include/paramd.h"

# What each layer may include, besides itself. A file is in the deepest layer that it is under.
SHARED = {"kernels", "common"}
CLIENT = SHARED | {"proto", "client/include"}
SHARD = SHARED | {"server/store", "server/groups"}
CHECKPOINT = SHARD | {"server/shard", "server/base"}
MAP = CHECKPOINT | {"proto", "server/checkpoint", "server/config"}
MOVES = MAP | {"server/map", "server/replication", "client/include"}
NODE = MOVES | {"server/remote", "server/moves"}
METRICS = NODE | {"server/node"}
LAYERS = {
    "kernels": set(),
    "common": {"kernels"},
    "proto": SHARED,
    "server/base": SHARED,
    "server/config": SHARED | {"proto", "server/base"},
    "server/store": SHARED,
    "server/groups": SHARED | {"server/store"},
    "server/shard": SHARD,
    "server/replication": SHARD | {"server/shard"},
    "server/checkpoint": CHECKPOINT,
    "server/map": MAP,
    "server/moves": MOVES | {"client/lib/api"},
    "server/node": NODE,
    "server/metrics": METRICS,
    "server/remote": CHECKPOINT | {"server/checkpoint", "server/config"},
    "server/rpc": METRICS | {"server/metrics"},
    "server": METRICS | {"server/metrics", "server/rpc", "client/lib/api"},
    "client/include": set(),
    "client/lib/transport": CLIENT,
    "client/lib/routing": CLIENT | {"client/lib/transport"},
    "client/lib/api": CLIENT | {"client/lib/transport", "client/lib/routing"},
    "client/files": {"common", "client/include"},
    "client/lib/models": {"common", "client/include", "client/files", "client/lib/api"},
    "client/lib": {"proto"},
    "client/cli": {"common", "client/include", "client/files"},
    "client/examples": {"client/include"},
    "client/python": {"common", "client/include"},
}

# These show a variable's insides, or how to change them without a record.
PRIVATE = re.compile(
    r"server/store/(keyed|cpu|cuda)/.*"
    r"|server/store/(chunk_copy|packing|pass|row_index|update|variable|whole_tensor)\.h"
    r"|server/shard/(commit|keys|mean|plan|tries|turns)\.h"
)
INSIDERS = {"server/store", "server/shard", "server/replication"}

# A module is a .c file with its header. A rule and the table of rules know each other by design.
MAY_HAVE_CIRCLES = "kernels/"


def read_includes():
    """For each source file, the project's headers that it includes."""
    includes = {}
    for top in {layer.split("/")[0] for layer in LAYERS}:
        for path in (SOURCE / top).rglob("*"):
            if path.suffix not in (".c", ".h", ".cu", ".cuh") or ".pb-c" in path.name:
                continue
            name = path.relative_to(SOURCE)
            includes[str(name)] = {
                resolve(name, header)
                for quote, header in re.findall(r'#\s*include\s+(["<])([^">]+)', path.read_text())
                if header != "config.h"
                and (quote == '"' or header == "paramd.h" or (SOURCE / header).is_file())
            }
    return includes


def resolve(includer, header):
    if header == "paramd.h":
        return PUBLIC_HEADER
    beside = SOURCE / includer.parent / header
    return str(beside.resolve().relative_to(SOURCE)) if beside.is_file() else header


def layer_of(name):
    return max((layer for layer in LAYERS if name.startswith(f"{layer}/")), key=len, default=None)


def module_of(name):
    return str(PurePosixPath(name).with_suffix(""))


def faults(includes):
    found = []
    modules = {}
    for name, headers in sorted(includes.items()):
        layer = layer_of(name)
        for header in sorted(headers):
            if layer_of(header) not in {layer} | LAYERS.get(layer, set()) or not layer:
                found.append(f"{name} may not include {header}, which is not below it")
            elif PRIVATE.fullmatch(header) and layer not in INSIDERS:
                found.append(f"{name} may not include {header}, which is private")
        if not name.startswith(MAY_HAVE_CIRCLES):
            uses = modules.setdefault(module_of(name), set())
            uses |= set(map(module_of, headers)) - {module_of(name)}
    try:
        graphlib.TopologicalSorter(modules).prepare()
    except graphlib.CycleError as circle:
        found.append("a circle: " + " -> ".join(reversed(circle.args[1])))
    return found


def test_the_layers_themselves_have_an_order():
    assert set(graphlib.TopologicalSorter(LAYERS).static_order()) == set(LAYERS)


def test_every_include_points_down():
    assert not faults(read_includes())


@pytest.mark.parametrize(
    ("name", "header", "fault"),
    [
        ("common/arena.c", "proto/frame.h", "not below"),
        ("server/store/catalog.c", "server/shard/sessions.h", "not below"),
        ("server/metrics/scrape.c", "server/rpc/call.h", "not below"),
        ("server/shard/data.c", "tests/support/suite.h", "not below"),
        ("client/lib/transport/link.c", "client/lib/routing/chunks.h", "not below"),
        ("server/checkpoint/save.c", "server/store/variable.h", "private"),
        ("server/shard/data.c", "server/shard/sync.h", "a circle"),
        ("client/lib/transport/link.c", "client/lib/transport/engine.h", "a circle"),
    ],
)
def test_a_wrong_include_is_found(name, header, fault):
    includes = read_includes()
    includes[name].add(header)
    assert any(fault in found for found in faults(includes))
