"""Whoever meets a certificate that has expired, or is not valid yet, is told so."""

import concurrent.futures
import contextlib
import http.client
import ssl

import pytest

from daemons import OWN_HOST, PARAMCTL, free_address, output_of, require, run
from stock import Code, call, connect, fails_with, grpc
from waiting import PATIENCE, doubling

require("openssl")

VALID = "20010101000000Z", "20980101000000Z"
WRONG_DATES = {
    "expired on 2002-03-04 05:06:07 UTC": ("20010101000000Z", "20020304050607Z"),
    "is not valid until 2097-03-04 05:06:07 UTC": ("20970304050607Z", "20980101000000Z"),
}
EXPIRED = next(iter(WRONG_DATES))
MUTUAL_TLS = "--tls-cert=shard.crt", "--tls-key=shard.key", "--tls-client-ca=ca.crt"
SIGNER_CONFIG = """
[ca]
default_ca = signer
[signer]
database = signed
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
copy_extensions = copy
policy = names
[names]
commonName = supplied
"""
each_wrong_date = pytest.mark.parametrize("wrong", WRONG_DATES, ids=["expired", "early"])


@pytest.fixture
def certify(tmp_path, monkeypatch):
    """Makes NAME.key, and NAME.crt with its signer's after it. With no signer it signs itself."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "signer.conf").write_text(SIGNER_CONFIG)
    (tmp_path / "signed").touch()

    def make(name, signer=None, dates=VALID):
        extension = f"subjectAltName=IP:{OWN_HOST}"
        if name.endswith("ca"):
            extension = "basicConstraints=critical,CA:TRUE"
        request = f"""openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc
            -config /dev/null -subj /CN={name} -addext {extension} -keyout {name}.key -out csr"""
        output_of(*request.split())
        sign = f"""openssl ca -batch -notext -config signer.conf -in csr -startdate {dates[0]}
            -enddate {dates[1]} -keyfile {signer or name}.key"""
        chain = output_of(*sign.split(), *(["-cert", f"{signer}.crt"] if signer else ["-selfsign"]))
        if signer == "middle-ca":
            chain += read(f"{signer}.crt").decode()
        (tmp_path / f"{name}.crt").write_text(chain)

    make("ca")
    return make


def read(path):
    with open(path, "rb") as file:
        return file.read()


@contextlib.contextmanager
def mock_shard(mutual=False):
    """paramd would not start with such a certificate, but may outlive its own."""
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    address = free_address()
    pair = read("shard.key"), read("shard.crt")
    server.add_secure_port(address, grpc.ssl_server_credentials([pair], read("ca.crt"), mutual))
    server.start()
    try:
        yield address
    finally:
        server.stop(0).wait()


@pytest.fixture
def mutual_shard(certify, start):
    certify("shard", "ca")
    return start(*MUTUAL_TLS, f"--listen={free_address()}")


def failure_with(text, address, *flags):
    """The cause is known once a handshake has failed, which may take longer than the timeout."""
    for timeout in doubling(0.5):
        done = run(
            PARAMCTL, "--server", address, "--ca-file=ca.crt", f"--timeout={timeout}", *flags, "ls"
        )
        print(done.stderr)
        assert done.returncode == 1 and "no answer in" in done.stderr
        if text in done.stderr:
            return done.stderr


@each_wrong_date
@pytest.mark.parametrize("mutual", [False, True])
def test_a_client_tells_the_date_of_a_shards_certificate(certify, wrong, mutual):
    certify("shard", "ca", WRONG_DATES[wrong])
    with mock_shard(mutual) as address:
        failure = failure_with(f"the shard's certificate {wrong}", address)
    assert "authority" not in failure


@pytest.mark.parametrize("authority", ["ca", "middle-ca"])
def test_a_client_names_an_authority_that_has_expired(certify, authority):
    for name, signer in ("ca", None), ("middle-ca", "ca"), ("shard", "middle-ca"):
        certify(name, signer, WRONG_DATES[EXPIRED] if name == authority else VALID)
    with mock_shard() as address:
        failure_with(f"the shard's certificate depends on CN={authority}, which {EXPIRED}", address)


def test_a_strangers_dates_are_not_the_cause(certify):
    certify("other-ca")
    certify("shard", "other-ca", WRONG_DATES[EXPIRED])
    with mock_shard() as address:
        assert "expired" not in failure_with("the CA file's authority", address)


@each_wrong_date
def test_a_shard_logs_the_date_of_a_clients_certificate(certify, mutual_shard, wrong):
    certify("worker-7", "ca", WRONG_DATES[wrong])
    files = map(read, ["ca.crt", "worker-7.key", "worker-7.crt"])
    with fails_with(Code.UNAVAILABLE):
        call(connect(mutual_shard, grpc.ssl_channel_credentials(*files)), "Status")
    mutual_shard.wait_for(f"a handshake met CN=worker-7: its certificate {wrong}")


@each_wrong_date
def test_so_does_its_metrics_port(certify, start, wrong):
    certify("shard", "ca")
    certify("scraper", "ca", WRONG_DATES[wrong])
    address = free_address()
    shard = start(*MUTUAL_TLS, f"--metrics={address}")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations("ca.crt")
    context.load_cert_chain("scraper.crt", "scraper.key")
    scrape = http.client.HTTPSConnection(address, timeout=PATIENCE, context=context)
    with contextlib.closing(scrape), pytest.raises(OSError):
        scrape.request("GET", "/metrics")
        scrape.getresponse()
    shard.wait_for(f"refused CN=scraper at the metrics port: its certificate {wrong}")


def test_a_client_that_is_turned_away_looks_at_its_own_dates(certify, mutual_shard):
    """It would not start with a certificate that has itself expired, but may outlive one."""
    certify("middle-ca", "ca", WRONG_DATES[EXPIRED])
    certify("client", "middle-ca")
    cause = f"certificate depends on CN=middle-ca, which {EXPIRED}"
    flags = "--cert-file=client.crt", "--key-file=client.key"
    failure_with(f"this client's {cause}", mutual_shard.address, *flags)
    mutual_shard.wait_for(f"a handshake met CN=client: its {cause}")
