"""paramctl keeps its commands and flags, and gives a script the same statuses, JSON and files."""

import hashlib
import json
import re

import numpy as np
import pytest

from builds import assert_only_grew
from mixed_cluster import MixedCluster
from waiting import PATIENCE

# The exit status of each line. Between them they have every command.
SCRIPT = [
    (0, "create w --shape 9000x2 --init normal:0,1 --seed 7 --layout spread --rule adam lr=0.5"),
    (0, "create w --shape 9000x2 --init normal:0,1 --seed 7 --layout spread --rule adam lr=0.5"),
    (0, "create k --shape keyed,2 --init uniform:-1,1 --dtype bfloat16 --rule sgd average=0.5"),
    (0, "create chain --from rows.npy --locking hogwild --rule sgd projection=simplex_columns"),
    (0, "create p --shape scalar --init 3 --dtype float64 --rule sgd penalty=l1 penalty_scale=2"),
    (0, "set w lr=0.25"),
    (0, "put w rows.npy --ids 8000,1"),
    (0, "push w rows.npy --ids 7,8000 --lr 0.1 --clip-global-norm 100 --wire float16"),
    (0, "push k rows.npy --ids -1,9223372036854775807"),
    (0, "push k rows.npy --ids-from ids.txt"),
    (0, "push chain rows.npy"),
    (0, "delete k --ids 5"),
    (0, "scan k"),
    (0, "get w out-weights.npy"),
    (0, "get w out-slot.npy --slot m --ids 7,0"),
    (0, "penalty p"),
    (0, "distribution chain"),
    (0, "describe k"),
    (0, "ls"),
    (0, "status"),
    (0, "workers"),
    (0, "top --count 1 --interval 0.1"),
    (0, "follow w k --rounds 2 --interval 0.1"),
    (0, "save x"),
    (0, "checkpoints"),
    (0, "verify x"),
    (0, "export model.safetensors"),
    (0, "export average.safetensors k p --average"),
    (0, "drop k"),
    (0, "import model.safetensors --skip chain --rule sgd --option lr=1"),
    (0, "get k out-imported.npy --ids -1,6"),
    (0, "restore x --only k --weights-only"),
    (0, "restore"),
    (0, "get k out-restored.npy --ids -1,6"),
    (1, "describe absent"),
    (1, "create w --shape 3"),
    (1, "push w absent.npy"),
    (1, "get w out.npy --ids 9000"),
    (1, "restore absent"),
    (2, "no-such-command"),
    (2, "ls --no-such-flag"),
    (2, "get w"),
]

# Only the types of these members are compared. Their values are measured, or are for people.
VARYING = re.compile(
    r"\w*(bytes|seconds?)\w*|calls|requests|request_errors|rows_pulled|rows_pushed|time"
    r"|address|message|process|version"
)


def members(value, path):
    if isinstance(value, dict):
        for key, member in value.items():
            yield from members(member, f"{path}.{key}")
    elif isinstance(value, list):
        yield f"{path} has {len(value)} items"
        if path.endswith(".variables"):  # `top` orders them by what it measured
            value = sorted(value, key=lambda variable: variable["name"])
        for index, item in enumerate(value):
            yield from members(item, f"{path}[{index}]")
    elif VARYING.fullmatch(path.rpartition(".")[2]):
        yield f"{path} is {'text' if isinstance(value, str) else 'a number'}"
    else:
        yield f"{path} = {json.dumps(value)}"


def run_script(parts, credentials):
    """With mutual TLS and a token, all given by the environment."""
    guard = [
        f"--tls-cert={credentials}/shard.crt",
        f"--tls-key={credentials}/shard.key",
        f"--tls-client-ca={credentials}/ca.crt",
        f"--admin-token-file={credentials}/admin.token",
    ]
    files = {
        "ca_file": f"{credentials}/ca.crt",
        "cert_file": f"{credentials}/client.crt",
        "key_file": f"{credentials}/client.key",
        "token_file": f"{credentials}/admin.token",
    }
    environment = {f"PARAMD_{option.upper()}": path for option, path in files.items()}
    np.save(parts.root / "rows.npy", np.float32([[0.5, 0.25], [0.5, 0.75]]))
    (parts.root / "ids.txt").write_text("5\n6\n")
    facts = set()
    with MixedCluster(parts.root / "data", 2) as cluster:
        cluster.start(parts.daemon, *guard)
        environment["PARAMD_SERVER"] = cluster.addresses[0]
        paramctl = [parts.paramctl, "--json", f"--timeout={PATIENCE}"]
        with cluster.connect(**files) as ps:
            group = ps.join("train", 0, 2, lease=600, step_timeout=600)  # for `workers` and `top`
            for number, (status, line) in enumerate(SCRIPT):
                if line.startswith("save"):
                    group.leave()
                done = parts.run(*paramctl, *line.split(), **environment)
                assert done.returncode == status, f"{line}: {done.stdout}{done.stderr}"
                answers = [json.loads(text) for text in done.stdout.splitlines()]
                facts |= set(members(answers, f"{number}. {line}: "))
    for file in parts.root.glob("out-*.npy"):
        array = np.load(file)
        digest = hashlib.sha256(array.tobytes()).hexdigest()[:16]
        facts.add(f"{file.name} holds {array.dtype} {array.shape} {digest}")
    parts.assert_ran(parts.paramctl, parts.library)
    return facts


@pytest.fixture(scope="module")
def released_answers(install, credentials):
    return run_script(install("release"), credentials)


@pytest.mark.parametrize("mix", ["new_daemon", "new_daemon_and_library", "old_daemon", "today"])
def test_a_script_gets_the_same_answers(install, credentials, released_answers, mix):
    example = '12. scan k: [0].keys[0] = "-1"'
    assert_only_grew(released_answers, run_script(install(mix), credentials), example)


def commands_of(parts):
    listing = parts.output_of(parts.paramctl, "--help").split("Commands:\n")[1].split("\n\n")[0]
    return [line.split()[0] for line in listing.splitlines()]


def flags_of(parts):
    return {
        f"{command} {flag}"
        for command in commands_of(parts)
        for flag in re.findall(r"(?m)^ +(--[\w-]+)", parts.output_of(parts.paramctl, command, "-h"))
    }


def test_commands_and_flags_only_grow(install):
    released = install("release")
    assert set(commands_of(released)) <= {line.split()[0] for _, line in SCRIPT}
    assert_only_grew(flags_of(released), flags_of(install("today")), "restore --weights-only")
