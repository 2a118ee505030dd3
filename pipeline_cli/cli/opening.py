"""Opens the spec or the run that a command was given."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pipeline_cli.api import announce_source, known_split, open_planner
from pipeline_cli.cli.rendering.diagnostic_formats import print_diagnostics
from pipeline_cli.cli.rendering.terminal import waiting
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.frameworks import import_tensorflow, require_tensorflow
from pipeline_cli.learning.checking import validate

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team
    from pipeline_cli.adapters.tensorflow.devices import Placement
    from pipeline_cli.compiler.spec.document import Document
    from pipeline_cli.learning.learner import Learner
    from pipeline_cli.learning.predicting.predictor import Predictor
    from pipeline_cli.learning.snapshots.snapshots import Snapshot


def opened(spec: str | None, overrides: Sequence[str] | None) -> Planner:
    with waiting("Reading the source"):
        return open_planner(spec, overrides or ())


def validated(spec: Spec | str | None, overrides: Sequence[str] | None) -> Planner:
    """Also applies the rules: shows their warnings, and stops at their errors."""
    with waiting("Reading the source"):
        checked = validate(spec, overrides or (), with_data=True)
    if checked.planner is None or any(found.severity == "error" for found in checked.diagnostics):
        raise PipeError(*checked.diagnostics)
    print_diagnostics(checked.diagnostics, error=True)
    announce_source(checked.planner, warnings=False)
    return checked.planner


def snapshot_of_spec(spec: str, overrides: Sequence[str] | None) -> Snapshot:
    from pipeline_cli.engine.file_hashes import FileHashes
    from pipeline_cli.learning.snapshots.snapshots import take_snapshot

    planner = opened(spec, overrides)
    with waiting("Hashing the data"):
        return take_snapshot(planner, FileHashes(planner.store))


@contextlib.contextmanager
def opened_predictor(
    address: str, overrides: Sequence[str] | None, trust_code: bool = False, *, own_model: bool = False
) -> Iterator[Predictor]:
    """Loads TensorFlow only if the model needs it. With `own_model`, the run's ONNX file does not stand in for that."""
    from pipeline_cli.learning.learner import learner_for
    from pipeline_cli.learning.predicting.predictor import Predictor
    from pipeline_cli.learning.runs.models import uses_onnx
    from pipeline_cli.learning.runs.run_folder import RunFolder

    with RunFolder.opened(address) as folder:
        document = folder.saved_spec().document
        if learner_for(document).uses_tensorflow and (own_model or not uses_onnx(document)):
            load_tensorflow("this run's model")
        yield Predictor(folder, overrides or (), trust_code=trust_code, own_model=own_model)


def chosen_split(planner: Planner, split: str | None) -> str:
    return known_split(planner, split or next(iter(planner.rows)))


def require_libraries(spec: Spec) -> None:
    """Before any data is read or any folder made, refuses to train a model whose library is not installed."""
    from pipeline_cli.learning.learner import learner_for

    is_valid = all(it.severity != "error" for it in spec.diagnostics)
    if is_valid and spec.document.train:
        learner_for(spec.document).require("training this model")


def load_tensorflow(user: str) -> None:
    """Imports it quietly, behind a spinner. `user` is what needs it, for the error if it is not installed."""
    require_tensorflow(user)
    if "tensorflow" not in sys.modules:
        _import_tensorflow()
    import keras

    # A spec means the same model whatever the user's keras.json says.
    keras.config.set_image_data_format("channels_last")
    keras.config.set_floatx("float32")
    keras.config.set_dtype_policy("float32")
    keras.config.set_epsilon(1e-7)


def _import_tensorflow() -> None:
    # The import silences standard error, so the spinner stands still. Pausing the collector saves half a second.
    with waiting("Loading TensorFlow"):
        gc.disable()
        try:
            import_tensorflow()
        except (ValueError, AssertionError) as error:
            hint = "It refuses a keras.json with invalid values. Look in $KERAS_HOME or ~/.keras."
            raise refusal("invalid-value", f"TensorFlow cannot start: {error!r}", hint=hint) from None
        gc.freeze()
        gc.enable()


def placed(planner: Planner) -> Placement:
    load_tensorflow("a GPU")
    from pipeline_cli.adapters.tensorflow.devices import place

    return place(planner.spec.document.runtime)


def started_learner(document: Document, team: Team | None = None) -> Learner:
    from pipeline_cli.learning.learner import learner_for

    learner = learner_for(document)
    if learner.uses_tensorflow:
        load_tensorflow("training this model")
    return learner(document, team)
