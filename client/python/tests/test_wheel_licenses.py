"""packaging/wheel_licenses.py, with libraries that no package of the system owns."""

import runpy
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "packaging/wheel_licenses.py"


def test_a_library_without_a_licence_stops_the_wheel_until_one_is_given(tmp_path, monkeypatch):
    add_licenses = runpy.run_path(str(SCRIPT))["add_licenses"]
    (tmp_path / "paramd-1.dist-info").mkdir()
    libraries = {"libfoo-0123abcd.so.1": tmp_path / "libfoo.so.1"}
    monkeypatch.setenv("PARAMD_LICENSES", str(tmp_path))
    with pytest.raises(SystemExit, match="libfoo.so.1"):
        add_licenses(tmp_path, libraries)

    (tmp_path / "libfoo").write_text("Use it freely.")
    add_licenses(tmp_path, libraries)
    licenses = tmp_path / "paramd-1.dist-info/licenses"
    assert (licenses / "libfoo/libfoo").read_text() == "Use it freely."
    assert "libfoo-0123abcd.so.1\tlibfoo\t" in (licenses / "INDEX").read_text()
