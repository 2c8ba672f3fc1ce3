#!/usr/bin/env bash
# installed_wheel.sh WHEEL: installs it away from the checkout, uses it, and checks what it loads
# and that it has its licences. PYTHON names the interpreter (default python3).
set -euo pipefail

wheel=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH LD_LIBRARY_PATH
"${PYTHON:-python3}" -m venv venv
PATH=$scratch/venv/bin:$PATH
pip install --quiet --disable-pip-version-check "$wheel" pytest

python - <<'PYTHON'
import subprocess
import paramd

with paramd.local_cluster(shards=2) as cluster, cluster.connect() as ps:
    w = ps.create("weights", shape=2, optimizer=paramd.Optimizer("sgd", lr=1))
    w.push([1, 2])
    assert w.pull().tolist() == [-1, -2]
    assert b"weights" in subprocess.check_output(["paramctl", "--server", cluster.address, "ls"])
assert subprocess.check_output(["paramd", "--version"], text=True).split()[1] == paramd.__version__
PYTHON
touch pytest.ini # in place of the checkout's settings, which would import its package
python -B -m pytest --quiet --noconftest -c pytest.ini "$here/test_stable_abi.py"

# glibc, the C++ runtime, and zlib, without which pip could not have opened the wheel.
everywhere='^(linux-vdso|/.*/ld-linux.*|lib(c|m|dl|rt|pthread|stdc\+\+|gcc_s|z))\.so'
package=$(echo "$scratch"/venv/lib/python*/site-packages/paramd)
for binary in "$package"/_native.abi3.so "$package"/_bin/*; do
    ldd "$binary"
done >loaded
if awk '{ print $1, $3 }' loaded | grep -vF " $scratch/" | grep -vE "$everywhere"; then
    echo "installed_wheel: the wheel needs the libraries above from the system" >&2
    exit 1
fi

licenses=$(echo "$package"-*.dist-info/licenses)
for library in "$package".libs/* libgrpc philox.h; do
    origin=$(awk -v name="${library##*/}" 'index($1, name) == 1 { print $2; exit }' "$licenses/INDEX")
    if [ -z "$origin" ] || ! grep -qriE 'copyright|licen[cs]e' "$licenses/$origin"; then
        echo "installed_wheel: the wheel lacks the licence of ${library##*/}" >&2
        exit 1
    fi
done
