import pytest

from specview.sessions.inputs.prompts import read_prompts


@pytest.fixture
def read(tmp_path):
    def read(content, field=None, warn=None, encoding=None):
        path = tmp_path / "prompts.dat"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(path, field, warn, encoding)

    return read
