#!/usr/bin/env bash
# Runs two shards under the installed unit, through the package's whole life. try_deb.sh starts it
# in a root that it has booted, and it is for nowhere else.
set -euo pipefail

config=/etc/paramd/paramd.conf
overrides=/etc/systemd/system/paramd@.service.d
shards=(paramd@0 paramd@1)
export DEBIAN_FRONTEND=noninteractive

die() {
    echo "try_service: $*" >&2
    journalctl --no-pager --lines=40 --unit='paramd@*' >&2
    exit 1
}

property() {
    systemctl show --value --property="$1" "${@:2}"
}

is() {
    [ "$(property "$2" "$1")" = "$3" ]
}

eventually() {
    for _ in {1..300}; do
        "$@" && return
        sleep 0.2
    done
    die "this never held: $*"
}

apt_get() {
    apt-get -y "$@" >/try/apt.log 2>&1 || die "apt-get $* failed: $(cat /try/apt.log)"
}

weights() {
    paramctl export /try/weights.safetensors >/dev/null && sha256sum </try/weights.safetensors
}

[ -e /try/paramd.deb ] || { echo "try_service: use try_deb.sh" >&2 && exit 2; }
trap 'die "line $LINENO failed"' ERR

mkdir $overrides
cat >$overrides/trial.conf <<'EOF'
[Service]
Environment="PARAMD_FLAGS=--metrics 127.0.0.1:947%i"
TimeoutStartSec=1min
WatchdogSec=15s
# So that a system call which the filter lacks cannot go unnoticed.
SystemCallErrorNumber=kill
EOF
systemctl daemon-reload

echo "The packaged settings serve a cluster of one"
is paramd@0 ActiveState inactive
systemctl start paramd@0
paramctl status >/dev/null
[ "$(stat -c %U "/proc/$(property MainPID paramd@0)")" = paramd ]
systemctl stop paramd@0
rm -r /var/lib/paramd/shard-0

echo "Bad settings are not tried again"
systemctl start paramd@1 2>/dev/null && die "shard 1 started in a cluster of one"
is paramd@1 ExecMainStatus 2
is paramd@1 ActiveState failed

echo "Two shards run the demo's job, with mutual TLS, tokens and metrics"
/try/make_credentials.sh /etc/paramd DNS:localhost IP:127.0.0.1
chgrp paramd /etc/paramd/*.{key,token}
chmod 640 /etc/paramd/*.{key,token}
export PARAMD_CA_FILE=/etc/paramd/ca.crt PARAMD_TOKEN_FILE=/etc/paramd/admin.token
export PARAMD_CERT_FILE=/etc/paramd/client.crt PARAMD_KEY_FILE=/etc/paramd/client.key
cat >>$config <<'EOF'
cluster = localhost:7470, localhost:7471
tls-cert = /etc/paramd/shard.crt
tls-key = /etc/paramd/shard.key
tls-client-ca = /etc/paramd/ca.crt
admin-token-file = /etc/paramd/admin.token
after-save = touch "$PARAMD_CHECKPOINT_DIR/../../saved-$PARAMD_SHARD" /etc/paramd/saved
EOF
echo '127.0.0.1 localhost' >/etc/hosts
chmod 777 /etc/paramd # so that only the unit keeps after-save from writing there
systemctl --quiet enable --now "${shards[@]}"
pids=$(property MainPID "${shards[@]}")
/try/demo.sh /try localhost:7470 | awk '/^held-out accuracy/ { print; good = $3 >= 0.79 }
    END { exit !good }'
paramctl save trial >/dev/null
eventually test -e /var/lib/paramd/saved-0 -a -e /var/lib/paramd/saved-1
trained=$(weights)
curl --silent --show-error --fail --oauth2-bearer "$(<$PARAMD_TOKEN_FILE)" \
    --cacert $PARAMD_CA_FILE --cert $PARAMD_CERT_FILE --key $PARAMD_KEY_FILE \
    https://localhost:9471/metrics | grep '^process_resident_memory_bytes [1-9]' >/dev/null

echo "A reload takes a new token and refuses bad settings, and a reinstall restarts nothing"
openssl rand -hex 32 >$PARAMD_TOKEN_FILE
systemctl reload "${shards[@]}"
eventually paramctl status >/dev/null
echo 'threads = many' >>$config
systemctl reload paramd@0 2>/dev/null && die "a reload took bad settings"
sed -i '$d' $config
apt_get install --reinstall /try/paramd.deb
grep -q 'keep the old version' /try/apt.log
grep -q '^cluster = ' $config
[ "$(property MainPID "${shards[@]}")" = "$pids" ]
[ ! -e /etc/paramd/saved ]

echo "A shard that hangs is killed, and comes back from its checkpoint"
kill -STOP "$(property MainPID paramd@1)"
eventually is paramd@1 NRestarts 1
eventually is paramd@1 ActiveState active
is paramd@0 NRestarts 0
[ "$(weights)" = "$trained" ]

echo "The drop-in for GPUs lets a shard start"
ln -s /usr/share/paramd/gpu.conf $overrides
systemctl daemon-reload
systemctl restart paramd@1
is paramd@1 PrivateDevices no
rm $overrides/gpu.conf

echo "A removal stops the shards, which save"
paramctl create late --shape 1000x1000 --init normal:0,1 >/dev/null
latest=$(weights)
apt_get remove paramd
is paramd@0 ActiveState inactive
is paramd@1 ActiveState inactive
apt_get install /try/paramd.deb
systemctl start "${shards[@]}"
[ "$(weights)" = "$latest" ]

echo "A purge keeps the checkpoints"
apt_get purge paramd
[ ! -e $config ]
[ ! -L /etc/systemd/system/multi-user.target.wants/paramd@0.service ]
[ -e /var/lib/paramd/checkpoints/trial/manifest.json ]
