# TEMP
import contextlib

from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.runs.run_folder import RunFolder


class _Old:
    def __init__(self, real):
        self.real, self.source_fields = real, real.run.source_fields

    def __getattr__(self, name):
        if name in ("model", "placement"):
            return self.real.model.network if name == "model" else self.real.model.placement
        return getattr(self.real, name)


@contextlib.contextmanager
def opened_run(address, overrides, *, trust_code=False):
    with RunFolder.opened(address) as folder:
        yield _Old(Predictor(folder, overrides, trust_code=trust_code))
