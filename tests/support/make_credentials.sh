#!/usr/bin/env bash
# make_credentials.sh DIR [NAME]...: a new authority, certificates and tokens for a test, in DIR:
# ca.crt, shard.crt, shard.key, client.crt, client.key, reader.token, worker.token and admin.token.
# The shard's certificate is for each NAME, such as IP:127.0.0.1 or DNS:localhost.
set -euo pipefail
cd "$1"
shift
names=$(IFS=, && echo "${*:-IP:127.0.0.1}")

# certify NAME [OPENSSL ARG]...
certify() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2 -config /dev/null \
        -subj "/CN=$1" -keyout "$1.key" -out "$1.crt" "${@:2}" 2>openssl.log ||
        { cat openssl.log >&2 && return 1; }
}

certify ca -addext basicConstraints=critical,CA:TRUE
certify shard -CA ca.crt -CAkey ca.key -addext "subjectAltName=$names"
certify client -CA ca.crt -CAkey ca.key -addext extendedKeyUsage=clientAuth
for role in reader worker admin; do
    openssl rand -hex 32 >"$role.token"
done
