import gc

import hypothesis
import pytest
import servers
from harness import project  # noqa: F401
from hypothesis.internal.conjecture import providers

from pipeline_cli.core.frameworks import import_tensorflow
from pipeline_cli.steps.formats import base as formats

# They run where TensorFlow is not installed: see `make slim`.
collect_ignore = ["slim"]

import_tensorflow()
import tensorflow as tf  # noqa: E402

# Two logical devices stand in for GPUs. They must be set up before any op runs.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
tf.config.set_visible_devices([], "GPU")

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# It draws constants from the modules loaded so far, so its examples would depend on which tests ran before.
assert providers._get_local_constants
providers._get_local_constants = lambda: providers._local_constants


def pytest_collection_finish():
    # Looking through TensorFlow's modules for garbage would take a twentieth of the tests' time.
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture(scope="session", autouse=True)
def _own_signing_key(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def moto_port():
    with servers.moto() as port:
        yield port


@pytest.fixture
def bucket(moto_port, monkeypatch, tmp_path):
    with servers.Bucket(moto_port) as server:
        settings = {
            "ENDPOINT_URL": server.url,
            "ACCESS_KEY_ID": "the-key-id",
            "SECRET_ACCESS_KEY": "the-secret",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": str(tmp_path / "none"),
            "SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
            "MAX_ATTEMPTS": "1",
        }
        for name, value in settings.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        yield server


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr("pipeline_cli.io.locations.remote.web.FIRST_WAIT_SECONDS", 0.001)
    with servers.Files() as server:
        yield server


@pytest.fixture
def google(monkeypatch):
    import fsspec

    with servers.GoogleStorage() as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        # With no token, or with its experimental features, gcsfs would look for Google's own servers.
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
        monkeypatch.setitem(fsspec.config.conf, "gcs", {"token": "anon"})
        yield server


@pytest.fixture
def hub(monkeypatch):
    import fsspec

    with servers.Hub() as server:
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": False})
        yield server


@pytest.fixture
def opened(monkeypatch):
    """The files that `decode` reads, as it reads them."""
    paths, read = [], formats.bytes_of
    monkeypatch.setattr(formats, "bytes_of", lambda source: paths.append(source) or read(source))
    return paths
