# TEMP
import contextlib

from pipeline_cli.learning.runs.provenance import snapshot_for_run  # noqa: F401
from pipeline_cli.learning.runs.run_folder import RunFolder


def refuse_unless_run(address):
    pass


@contextlib.contextmanager
def saved_run(address):
    with RunFolder.opened(address) as folder, folder.reporting_damage():
        yield folder


def snapshot_of_run(folder):
    return folder.snapshot()
