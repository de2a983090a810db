import itertools

import pytest

import pulsing_kernel as pk

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """This process's node, with an archive and a cache of its own."""
    folder = tmp_path_factory.mktemp("extensions")
    pk.shutdown()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULSING_ARCHIVE", str(folder / "archive"))
        pk.init()
    yield folder / "archive"
    pk.shutdown()


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache/uv"))


@pytest.fixture
def name(archive):
    """The id of a service that has no generation yet."""
    service = f"test.n{next(_numbers)}@1"
    yield service
    pk.request("runtime@1", "services/unmount", {"id": service, "timeout_secs": 0}).exception()
