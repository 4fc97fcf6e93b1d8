import signal

import chaski
import pytest
import reciter
from support import twin

# A shell's background job starts with Ctrl-C ignored, and so would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def llama():
    with chaski.Model(twin("llama"), threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def bert():
    with chaski.Model(twin("bert"), threads=1) as model:
        yield model


@pytest.fixture(scope="session")
def endless_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "endless.gguf"
    reciter.write(path, "and on it goes, ", endless=True)
    return path


@pytest.fixture
def endless(endless_file):
    """A model whose replies end only when they are cancelled."""
    with chaski.Model(endless_file, threads=1) as model:
        yield model


@pytest.fixture
def reciting(tmp_path):
    def load(text):
        reciter.write(tmp_path / "reciter.gguf", text)
        return chaski.Model(tmp_path / "reciter.gguf", threads=1)

    return load
