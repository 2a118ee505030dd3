"""The run that `load_run` and `Pipeline.train` give, which predicts into a DataFrame and shows its results."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.locations.addresses import absolute, is_remote
from pipeline_cli.learning.predicting.items import items_of
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.predicting.records import Dicts
from pipeline_cli.learning.predicting.values import is_path
from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.tools.displays.run import RunSummary

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """A finished run. Get one from `load_run` or `Pipeline.train`."""

    def __init__(self, folder: str, overrides: Sequence[str], *, trust_code: bool = False) -> None:
        # The program may change its working folder later.
        address = absolute(folder)
        # Where it is: a path, or the address of one in a bucket.
        self.folder: Path | str = address if is_remote(address) else Path(address)
        # A run in a bucket is used from a copy, which lasts as long as this does.
        stack = contextlib.ExitStack()
        weakref.finalize(self, stack.close)
        files = stack.enter_context(RunFolder.opened(address))
        self._predictor = Predictor(files, overrides, trust_code=trust_code)
        # What `pipe run --format json` prints. It is read now, since the folder may be trained further.
        has_metrics = (files.path / "metrics.json").exists()
        self.metrics: dict[str, Any] = files.read("metrics.json") if has_metrics else {"history": []}

    def predict(
        self,
        data: Any,
        *,
        keep: str | Sequence[str] | None = None,
        probabilities: bool = False,
        interval: float | None = None,
        explain: bool = False,
        future: bool = False,
    ) -> pd.DataFrame:
        """The columns of `pipe predict`, for a record, paths, or any `data` that `load` takes. Raises PipeError.

        In a record, a file's field may hold a path, the file's bytes, a PIL image or an array. A DataFrame keeps its
        index, and a mask is an array. Several threads may predict at once.

        With `future`, a forecast gives a row for each series and each step after its data.

        A data set is read whole. Classes that were numbers or booleans have that type. A run with `window`,
        `explode`, `flat_map` or `tile` plans its steps for each input, which adds some milliseconds.

        #### Values in a record

        Keys that the model does not need are ignored, and a nested key is the field `outer.inner`. Numbers, booleans
        and dates may come as text, and the source's `missing` and `default` apply. A value that differs from just one
        category only by white space around it, or by having been a `float32`, is that category. Infinity counts as
        missing, with a warning. A forecast takes the rows of its series as one list.

        A bad record raises PipeError, unless the spec has `on_error: skip`. Its diagnostic has `field`, and `record`,
        which counts from 1 as `row` does.

        #### Files in a record

        The run's own `decode` reads each of these in place of a file, within the same limits:

        - `image`: a PIL image, or an array of [height, width] or [height, width, channels], in RGB order and from 0 to
          255 unless it is `uint16`. Floats are refused, since their scale is not known.
        - `audio`: samples at the run's own rate, or `(samples, rate)`. They are floats from -1 to 1, `int16` or
          `int32`, with any channels on the shorter axis.
        - `video`: all of its frames, as `uint8` [frames, height, width, 3].
        - `npy`, `raw`: the array.

        A path counts from the current folder, or from the step's `root` if the source had it as plain text. Where a
        `map` works the path out, give the file itself under the name that `decode` reads. A run that was trained on PIL
        images takes any form of an image in their field. One that was trained on floats refuses pixels that are plainly
        on another scale, such as 0 to 255 after 0 to 1.
        """
        if not _has_pandas():
            message = "`predict` gives a DataFrame, and pandas is not installed"
            raise refusal("missing-library", message, hint="Run `pip install pandas`.")
        from pipeline_cli.learning.predicting import frames

        kept = tuple(dict.fromkeys(() if keep is None else [keep] if isinstance(keep, str) else keep))
        options = PredictOptions(probabilities, kept, interval=interval, explain=explain, future=future)
        if frames.is_frame(data):
            return frames.frame_of(self._predictor.rows_of_records(frames.FrameRecords(data), options), data.index)
        items = items_of(data, self._predictor)
        if items and all(map(is_path, items)):
            return frames.frame_of(self._predictor.rows_of_files(list(map(os.fspath, items)), options))
        return frames.frame_of(self._predictor.rows_of_records(Dicts([items]), options))

    @functools.cached_property
    def _summary(self) -> RunSummary:
        return RunSummary(str(self.folder), self._predictor.run, self.metrics)

    def __repr__(self) -> str:
        return self._summary.text()

    def _repr_html_(self) -> str:
        return self._summary.html()


@functools.cache
def _has_pandas() -> bool:
    return importlib.util.find_spec("pandas") is not None
