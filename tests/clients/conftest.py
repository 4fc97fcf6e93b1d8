import pytest
import reciter
from harness import AGENT, GREETING, Server, twin


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder of reciters and twins."""
    folder = tmp_path_factory.mktemp("models")
    reciter.write(folder / "greeter.gguf", GREETING)
    reciter.write(folder / "agent.gguf", AGENT)
    reciter.write(folder / "endless.gguf", "and on it goes, ", endless=True)
    for name in ["llama", "bert", "bert-reranker"]:
        (folder / f"{name}.gguf").symlink_to(twin(name))
    return folder


@pytest.fixture(scope="session")
def server(models):
    with Server("--models", models, "-t", 1) as server:
        yield server
