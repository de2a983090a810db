import pytest
from helpers import Kernel

import pulsing_kernel as pk


@pytest.fixture(autouse=True, scope="session")
def own_home(tmp_path_factory):
    """Keys and Jupyter's files go to a scratch folder, never to the user's own."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
            patch.setenv(name, str(home / name.lower()))
        yield


@pytest.fixture
def node():
    """This process's node, with no actors left after the test."""
    yield pk.init()
    for actor in pk.request("actors@1", "list").result()["actors"]:
        pk.request("actors@1", "stop", {"name": actor["actor_id"], "timeout_secs": 0}).exception()


@pytest.fixture
def fresh_node():
    """A node that no other test has used, or will."""
    pk.shutdown()
    yield pk.init()
    pk.shutdown()


@pytest.fixture
def start_kernel(tmp_path):
    """Starts real kernels in the test's folder, with `pk` imported."""
    started = []

    def start(name="pulsing", **env):
        started.append(Kernel(name, tmp_path, env))
        return started[-1]

    yield start
    for kernel in started:
        kernel.close()


@pytest.fixture
def kernel(start_kernel):
    return start_kernel()


@pytest.fixture(params=["process", "kernel"])
def placement(request, node):
    return request.param
