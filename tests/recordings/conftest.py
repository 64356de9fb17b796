import pytest


@pytest.fixture
def save(tmp_path):
    """Write text to a file under the test's folder, and return its path."""

    def save(text, name="log.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode(encoding))
        return path

    return save
