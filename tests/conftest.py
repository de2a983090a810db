import gc
import os
import signal
import warnings

import pytest
from helpers import RAY_SETTINGS, Kernel

import pulsing_kernel as pk

# A shell starts background jobs with SIGINT ignored, which the tests' processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# nbval kills its kernels, and what they kept would wait for ten minutes.
os.environ["PULSING_KEEP_SECONDS"] = "60"


@pytest.fixture(autouse=True, scope="session")
def own_home(tmp_path_factory):
    """Keys and Jupyter's files go to a scratch folder, never to the user's own."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CONFIG_HOME", "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
            patch.setenv(name, str(home / name.lower()))
        for name, value in RAY_SETTINGS.items():
            patch.setenv(name, value)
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
def root(tmp_path):
    """A folder for a sandbox to work in."""
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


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


@pytest.fixture(scope="module")
def local_ray():
    """A Ray cluster of one machine, which keeps to loopback."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ray = pytest.importorskip("ray")
        settings = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        ray.init("local", num_cpus=2, object_store_memory=300 << 20, **settings)
    yield ray
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ray.shutdown()
        gc.collect()  # Ray leaves files open
