import pytest

from meters import read_log


@pytest.fixture
def read(tmp_path):
    """Reads its argument, text or bytes, as a log file."""

    def read(content, name="log"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(tmp_path / name)

    return read
