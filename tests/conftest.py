import ipaddress
import os
import sys

import pytest
import rig
from hypothesis import HealthCheck, settings

from remote_kernel import Sandbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def _loopback_only(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    try:
        is_local = host in ("localhost", None) or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_local = False
    if not is_local:
        pytest.fail(f"a test tried to reach {host}")


sys.addaudithook(_loopback_only)
for _name in [name for name in os.environ if name.startswith("SANDBOX_KERNEL_")]:
    del os.environ[_name]
os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home with no wallet, and an empty working directory beside it."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("SANDBOX_KERNEL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    return tmp_path / "home"


@pytest.fixture
def practice(home, monkeypatch):
    """Providers on loopback, which the product pays as if they were real."""
    providers = rig.start_providers()
    for name, value in rig.environment(providers, home).items():
        monkeypatch.setenv(name, value)
    yield providers
    providers.close()


@pytest.fixture
def sandbox(practice):
    """Makes a `Sandbox` on a provider."""
    made = []

    def make(provider="sandboxd"):
        made.append(Sandbox(provider))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def kernel(practice):
    """Starts our kernel, or with `magic` a stock one that has loaded the extension."""
    started = []

    def start(provider="sandboxd", magic=False, **env):
        started.append(
            rig.Kernel(rig.STOCK if magic else rig.OURS, os.getcwd(), {"SANDBOX_KERNEL_PROVIDER": provider, **env})
        )
        if magic:
            assert started[-1].run("%load_ext remote_kernel").status == "ok"
        return started[-1]

    yield start
    for each in started:
        each.close()
