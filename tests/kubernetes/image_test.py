"""Real daemons, run from the root of the image that `./run image` has built."""

import shutil
import tempfile

import pytest

from container import Container
from daemons import SOURCE, free_address, output_of, run
from waiting import PATIENCE, eventually


@pytest.fixture(autouse=True)
def needs_user_namespaces(image):
    if run("bwrap", "--unshare-user", "--unshare-pid", "--bind", "/", "/", "true").returncode:
        pytest.skip("bubblewrap cannot make its namespaces")


def shell(image, script, **options):
    with tempfile.TemporaryFile() as output:
        container = Container(image, command=["sh", "-ec", script], output=output, **options)
        status = container.process.wait(PATIENCE)
        output.seek(0)
        text = output.read().decode()
    assert status == 0, text
    return text


def test_it_runs_as_another_user_than_root_and_has_no_setuid_file(image):
    assert shell(image, "id") == "uid=7470(paramd) gid=7470(paramd)\n"
    assert shell(image, "find / -xdev -type f -perm /6000") == ""
    assert shell(image, "paramd --version") == f"paramd {image.tag}\n"


def test_two_shards_train_save_to_a_remote_stop_and_resume(image, open_path, cleanup):
    addresses = [free_address(), free_address()]
    files, data = open_path / "files", open_path / "data"
    for folder in files, data, data / "remote":
        folder.mkdir()
        folder.chmod(0o777)
    output_of(SOURCE / "tests/support/make_credentials.sh", files, f"IP:{addresses[0][:-6]}")
    output_of("chmod", "-R", "a+r", files)
    options = {
        "mounts": [(files, "/etc/paramd", True), (data, "/var/lib/paramd", False)],
        "env": {
            "PARAMD_SERVER": addresses[0],
            "PARAMD_CA_FILE": "/etc/paramd/ca.crt",
            "PARAMD_TOKEN_FILE": "/etc/paramd/admin.token",
        },
    }
    log = cleanup.enter_context((open_path / "log").open("ab"))
    cleanup.callback(lambda: print((open_path / "log").read_text()))

    def start(shard):
        args = [
            *(f"--cluster={','.join(addresses)}", f"--shard={shard}"),
            *("--tls-cert=/etc/paramd/shard.crt", "--tls-key=/etc/paramd/shard.key"),
            *("--admin-token-file=/etc/paramd/admin.token", f"--data-dir=/var/lib/paramd/{shard}"),
            *(
                "--checkpoint-remote=/var/lib/paramd/remote",
                "--after-save=touch /var/lib/paramd/ran",
            ),
        ]
        container = Container(image, args=args, output=log, **options)
        cleanup.callback(container.stop, 0)
        return container

    def paramctl(words):
        return shell(image, f"paramctl --timeout {PATIENCE} {words}", **options)

    def weights():
        paramctl("get w /var/lib/paramd/w.npy")
        return (data / "w.npy").read_bytes()

    shards = [start(0), start(1)]
    paramctl("create w --shape 2000x2 --init normal:0,1 --rule sgd lr=1")
    paramctl("save first")
    saved = weights()
    eventually((data / "remote/checkpoints/first/manifest.json").exists)
    eventually((data / "ran").exists)
    paramctl("push w /var/lib/paramd/w.npy")
    trained = weights()
    assert trained != saved

    assert [shard.stop(PATIENCE) for shard in shards] == [0, 0]
    shards = [start(0), start(1)]
    assert weights() == trained

    assert [shard.stop(PATIENCE) for shard in shards] == [0, 0]
    for shard in 0, 1:
        shutil.rmtree(data / str(shard))
        start(shard)
    assert weights() == saved
