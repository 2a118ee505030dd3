"""The top level of a spec, with its `split` and `runtime` sections, and the reading of each step."""

from __future__ import annotations

import math
import re
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, model_validator

from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.compiler.spec.tuning import Tune
from pipeline_cli.core.options import (
    SPLITS,
    Name,
    Names,
    Options,
    Positive,
    Share,
    invalid,
    option,
)
from pipeline_cli.core.wording import quoted
from pipeline_cli.sources.base import AnySource, Source
from pipeline_cli.sources.mix import Mix, Part
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.parsing import AnyStep


class Split(Options):
    """Divides the records. If the source names splits, this divides `train` alone.

    The splits are disjoint, cover every record, keep the source's order, and depend only on the data and `seed`.

    With `stratify`, `train` gets every value of the field, and a float with many values is stratified by its deciles.
    Together with `group` or `key`, `stratify` is best effort. `order_by` takes numbers, dates or text in ISO 8601, and
    keeps ties together.

    ### Splitting by key

    - A path counts from its source's folder, so the data can move. A file that is renamed, or moved to another class
      folder, may change its split.
    - `7`, `7.0` and `"007"` are the same key, so a column can change its type. A missing key is an error.
    - Records with the same key stay together. If there is a `group` too, its value is hashed instead.
    - The key is not a feature by default, unless it is free text.
    - Changing a share moves only the records at the boundary. Changing `seed` may move any record.
    - `stratify` moves no record, so proportions hold only on average. It still balances folds.

    `pipe init` writes `key` for files, and for a column of distinct values with a name like `id`, `order_id` or `uuid`.
    It leaves `key` out if a split would get under half of its share, if `train` would lack a class, or if a class's
    share of a split would be off by over 5 points, or halved where 5 records are due.
    """

    train: Share = option("The share for training.", 0.0)
    validation: Share = option("The share for validation.", 0.0)
    test: Share = option("The share for testing.", 0.0)
    last: dict[Literal["validation", "test"], Positive] | None = option(
        "In place of shares: how many of the latest times each held-out split gets. Train gets the rest. "
        "No split takes more than half of what a series has left. If the source has all of these splits, this only "
        "sizes the folds.",
        None,
        min_length=1,
    )
    stratify: Name | None = option(
        "A field whose values each split gets in the same proportions. With `order_by`, each value's records are a "
        "series, which is divided by itself.",
        None,
    )
    group: Name | None = option("A field whose values each stay within one split.", None)
    order_by: Name | None = option("A field by which the earliest records train, and the latest test.", None)
    key: Name | None = option(
        "A field whose hash decides each record's split, which then stays as the data changes.", None
    )

    @property
    def fractions(self) -> dict[str, float]:
        return {split: getattr(self, split) for split in SPLITS if getattr(self, split)}

    @property
    def names(self) -> list[str]:
        """The splits that it makes."""
        return [name for name in SPLITS if name == "train" or name in self.last] if self.last else list(self.fractions)

    @property
    def unit(self) -> str | None:
        """The field whose values each stay within one split."""
        return self.group or self.key

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        total = sum(self.fractions.values())
        if self.last and total:
            raise invalid("'last' stands in place of the fractions, so it cannot go with them", at=("last",))
        if self.last and not self.order_by:
            raise invalid("'last' needs an 'order_by' to tell which records are the last", code="missing-key")
        if not (self.last or math.isclose(total, 1, abs_tol=1e-6)):
            raise invalid(f"the fractions should sum to 1, but sum to {total:g}")
        if self.order_by and (self.group or self.key):
            message = "'order_by' cannot go with 'group' or 'key'"
            raise invalid(
                message, "To divide each series by its own times, name its field as `stratify`.", at=("order_by",)
            )
        return self


def _service_address(value: Any) -> Any:
    found = re.fullmatch(r"(grpc://)?([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", str(value))
    if not found or not 0 < int(found[3]) < 2**16:
        raise invalid(f"'service' should be grpc://HOST:PORT; got {quoted(value)}")
    return value if found[1] else f"grpc://{value}"


class Runtime(Options):
    """Where and how the work runs.

    GPU memory grows as needed. With one GPU, batches are prefetched to it as `uint8`, and rescaled there.

    On several GPUs, gradients are summed before they are clipped, accumulated or checked for overflow, so the weights
    match those of one device, also on an uneven last batch. Dropout and batch normalisation work on each device's part,
    so a model that has either ends with other weights. The built-in models for images, sounds and text have one or the
    other.

    `xla` compiles once for each shape of batch. It is off by default, since on a CPU it speeds some models and slows
    others, so try it with `pipe bench`. With it, dropout draws other numbers, and texts keep all their padding.
    """

    device: Literal["auto", "cpu", "gpu"] = option("Asking for a GPU that is absent is an error.", "auto")
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = option("The model's arithmetic.", "float32")
    strategy: Literal["auto", "single", "mirrored", "multi_worker"] = option(
        "`auto` mirrors the model over several GPUs. `multi_worker` takes its machines from TF_CONFIG or Slurm.", "auto"
    )
    cluster_timeout: float = option(
        "Seconds to wait for a machine that has not come, or has gone silent.", 90.0, ge=1, le=86400
    )
    xla: bool = option("Whether XLA compiles the training step.", False)
    service: Annotated[str, BeforeValidator(_service_address)] | None = option(
        "The address of a tf.data service dispatcher, whose workers then run the transforms.", None
    )
    service_timeout: float = option("Seconds without progress on the service before failing.", 60.0, gt=0, le=86400)
    store: bool = option("Whether parsed tables and decoded images are kept on disk.", True)


def _count_or_share(value: Any) -> Any:
    if type(value) is float and 0 <= value <= 1:
        return f"{value * 100:f}".rstrip("0").rstrip(".") + "%"
    is_share = isinstance(value, str) and re.fullmatch(r"(100|\d{1,2}(\.\d+)?) ?%", value)
    if not is_share and not (type(value) is int and value >= 0):
        raise invalid(f"'max_errors' should be a count, or a share such as 5%; got {quoted(value)}")
    return value


def _with_format_of(source: Source, step: Step) -> Step:
    """A `decode` that names no format reads that of the source's files, where it lists only one."""
    if not isinstance(step, Decode) or step.field != "path" or "format" in step.model_fields_set:
        return step
    first, *others = (part.file_format for part in source.main_parts())
    if first and not first.is_default and all(format is first for format in others):
        return step.model_copy(update={"format": first.name})
    return step


class Document(Options):
    """A pipe spec: records flow from the source through the split and the transforms into training.

    ### YAML

    - Unknown and duplicate keys are errors.
    - Scalars follow YAML 1.2, so `1e-3` is a number, and `no`, `on` and `NO` are text.
    - A path is relative to the file that holds it, and a path given with `--set` to the current folder. `~` is
      expanded.
    - `${VAR}` and `${VAR:-default}` are expanded in any value, and `$${` is a literal `${`. Inside `[...]` or `{...}`,
      YAML needs quotes around them.
    - With `extends`, a mapping that has another `type` replaces the inherited one whole.
    - `--set` picks a step by its name or by its number from 0, as in `--set transforms.2=null`.

    ### Bad records

    With `on_error: skip`, each bad record is reported once. When `max_errors` is a share, a table file that cannot be
    read to its end counts for as many records as its size or its lines suggest. If nothing suggests a number, as for a
    lone compressed file that is cut short, `max_errors` must be a count.

    With `skip`, a count after `decode` is an upper bound until `pipe audit` has seen the files. A value that `cast`
    cannot hold, an unseen target, and records of different shapes in one batch always stop the run.
    """

    version: Literal[1] = option("The version of the spec format.", 1)
    extends: str | None = option("A spec to start from. Mappings merge, lists replace, and `null` removes a key.", None)
    name: Name | None = option("Names the run folder. By default, the file's stem.", None)
    seed: int = option("Fixes the splits, the order, the augmentation and the model's start.", 0, ge=0, lt=2**63)
    source: AnySource = option("Where the records come from.")
    split: Split | None = option("How to divide the records. By default, all are `train`.", None)
    transforms: list[AnyStep] = option("The steps, in order.", [])
    train: Train | None = option("The model to train.", None)
    tune: Tune | None = option("The search that `pipe tune` makes.", None)
    runtime: Runtime = pydantic.Field(default_factory=Runtime, description="Devices, the store and the data service.")
    on_error: Literal["fail", "skip"] = option("Whether a bad file or row stops the run, or is left out.", "fail")
    max_errors: Annotated[int | str, BeforeValidator(_count_or_share, json_schema_input_type=float | str)] = option(
        "With `skip`, how many bad records to allow: a count, or a share.", "5%"
    )
    ignore: Names = option("Codes of warnings to silence.", [])

    @property
    def has_backbone(self) -> bool:
        """Whether it trains a model with a pretrained network in it."""
        return bool(self.train and self.train.model and self.train.model.backbone)

    @model_validator(mode="after")
    def _fill_in_what_the_spec_implies(self) -> Self:
        """Here and not in planning, since a run's saved spec spells out every option."""
        holders: list[Document | Part] = [self, *(self.source.parts.values() if isinstance(self.source, Mix) else ())]
        for holder in holders:
            steps = [step.for_pretrained_network() if self.has_backbone else step for step in holder.transforms]
            holder.transforms[:] = [_with_format_of(holder.source, step) for step in steps]
        return self

    def errors_allowed(self, records: int) -> int:
        if isinstance(self.max_errors, int):
            return self.max_errors
        return math.floor(records * float(self.max_errors.rstrip("% ")) / 100 + 1e-9)
