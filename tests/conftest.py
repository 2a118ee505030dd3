import hypothesis
import pytest
from harness import Project

# Two logical devices stand in for GPUs. They must be set up before any op runs.
import pipeline_cli.runtime  # noqa: F401
from pipeline_cli.transforms import decode

import tensorflow as tf  # isort: skip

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


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "my data [1]"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("PIPE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("COLUMNS", "120")
    for name in ("PIPE_CONFIG", "PIPE_CACHE_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return Project(root)


@pytest.fixture
def opened(monkeypatch):
    """The files that `decode` reads, as it reads them."""
    paths, read = [], decode.content_of
    monkeypatch.setattr(decode, "content_of", lambda source: paths.append(source) or read(source))
    return paths
