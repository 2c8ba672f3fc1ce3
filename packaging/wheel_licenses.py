"""Adds to a repaired wheel the licence of each library that it bundles or has compiled in.

    wheel_licenses.py WHEEL BUILD_DIR

It fails, and leaves the wheel as it was, if it cannot find one.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

COMMON_LICENSES = Path("/usr/share/common-licenses")


@dataclass
class Origin:
    """What a library came with."""

    name: str
    version: str
    texts: list[Path]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def compiled_in(build: Path) -> set[Path]:
    lines = output_of("make", "--silent", "--no-print-directory", "-C", build, "compiled-in")
    files = {(build / line).resolve(strict=True) for line in lines.splitlines()}
    return {file for file in files if not file.is_relative_to(build)}


def bundled(unpacked: Path, build: Path) -> dict[str, Path]:
    """The file that each bundled library is a copy of. auditwheel put a hash in the copy's name."""
    loaded = output_of("ldd", build / "paramd", build / ".libs/libparamd.so")
    files = (Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", loaded))
    originals = {file.name: file for file in files}
    copies = (copy.name for copy in unpacked.glob("*.libs/*"))
    return {
        copy: originals.get(re.sub(r"-[0-9a-f]{8}\.", ".", copy), Path(copy)) for copy in copies
    }


def given_by_user(file: Path) -> Origin | None:
    name = file.name.partition(".")[0]
    directory = os.environ.get("PARAMD_LICENSES")
    if directory and Path(directory, name).is_file():
        return Origin(name, "", [Path(directory, name)])
    return None


def from_debian_package(file: Path) -> Origin | None:
    if not shutil.which("dpkg-query") or not file.is_absolute():
        return None
    # dpkg may know a file in /usr/lib by its older place in /lib.
    places = [str(file), str(file).removeprefix("/usr")]
    owners = subprocess.run(["dpkg-query", "--search", *places], capture_output=True, text=True)
    owner = re.search(r"^(([^\s:]+)\S*): /", owners.stdout, re.MULTILINE)
    if not owner or not (notice := Path("/usr/share/doc", owner[2], "copyright")).is_file():
        return None
    # Debian's notices point to the long licences, and do not hold them.
    cited = re.findall(
        r"/usr/share/common-licenses/([\w.-]*\w)", notice.read_text(errors="replace")
    )
    texts = [COMMON_LICENSES / name for name in sorted(set(cited))]
    version = output_of("dpkg-query", "--show", "--showformat=${Version}", owner[1])
    return Origin(owner[2], version, [notice, *texts])


def from_cuda_toolkit(file: Path) -> Origin | None:
    """As NVIDIA's installer or its Python packages lay it out, at most four directories up."""
    if file.name != "libcudart_static.a":
        return None
    for root in file.parents[:4]:
        texts = [*root.glob("EULA.txt"), *root.glob("*/nvidia_cuda_runtime*/licenses/*")]
        if texts:
            return Origin("cuda-runtime", "", texts)
    return None


def add_licenses(unpacked: Path, libraries: dict[str, Path]) -> None:
    (metadata,) = unpacked.glob("*.dist-info")
    index, missing = [], []
    for name, file in sorted(libraries.items()):
        origin = given_by_user(file) or from_debian_package(file) or from_cuda_toolkit(file)
        if not origin or not all(text.is_file() for text in origin.texts):
            missing.append(f"  {file}\n")
            continue
        directory = metadata / "licenses" / origin.name
        directory.mkdir(parents=True, exist_ok=True)
        for text in origin.texts:
            shutil.copyfile(text, directory / text.name)
        index.append(f"{name}\t{origin.name}\t{origin.version}\n")
    if missing:
        sys.exit(
            f"The wheel holds these, but their licences were not found:\n{''.join(missing)}"
            "Set PARAMD_LICENSES to a directory of their texts, each named like libfoo for libfoo.a"
        )
    heading = "library\tdirectory of its licence, and its package\tversion\n"
    (metadata / "licenses/INDEX").write_text(heading + "".join(index))


def main(wheel: Path, build: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        output_of(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
        (unpacked,) = Path(scratch).iterdir()
        static = {file.name: file for file in compiled_in(build)}
        add_licenses(unpacked, static | bundled(unpacked, build))
        wheel.unlink()
        output_of(sys.executable, "-m", "wheel", "pack", "--dest-dir", wheel.parent, unpacked)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]).resolve())
