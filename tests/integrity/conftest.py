import shutil
import tempfile
from pathlib import Path

import pytest


@pytest.fixture
def tmp_path():
    """On the disk, because a file system in memory never gives a deleted file's inode to a new one."""
    directory = Path(tempfile.mkdtemp(prefix="vmdp-test-")).resolve()
    yield directory
    shutil.rmtree(directory, ignore_errors=True)
