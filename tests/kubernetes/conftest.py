import tempfile
from pathlib import Path

import pytest

from container import ARCHIVE, Image


@pytest.fixture(scope="session")
def image():
    if not ARCHIVE.exists():
        pytest.skip("there is no image; ./run image makes it")
    with tempfile.TemporaryDirectory() as folder:
        yield Image(Path(folder))


@pytest.fixture
def open_path():
    """As tmp_path, but the image's user can reach it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
