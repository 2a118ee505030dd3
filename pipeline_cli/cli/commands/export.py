"""`pipe export`: writes a run's model in a format that other programs load."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline_cli.cli.arguments import Overrides, RunPath, TrustCode, Verbose
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.outputs import shown_address
from pipeline_cli.cli.rendering.terminal import print_table, say, waiting
from pipeline_cli.core.wording import counted, listing, size_text
from pipeline_cli.io.locations.access import exists
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.tools.displays.terminal import figure

if TYPE_CHECKING:
    from pipeline_cli.learning.exports import Quantization


class ExportFormat(StrEnum):
    """The choices of `--format`."""

    saved_model = "saved_model"
    tflite = "tflite"
    onnx = "onnx"


def export(
    run: RunPath,
    format: Annotated[
        ExportFormat | None, typer.Option("--format", help="By default that of --output's suffix, or saved_model.")
    ] = None,
    output: Annotated[
        str | None, typer.Option(metavar="PATH", help="A folder, or a .tflite or .onnx file. By default, in the run.")
    ] = None,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Make it 8-bit, and report the change in score and size.")
    ] = False,
    trust_code: TrustCode = False,
    overrides: Overrides = None,
    verbose: Verbose = False,
) -> None:
    """Write a run's model for a server, a phone or ONNX Runtime.

    A mask is given as [height, width, classes], and no threshold is applied to any output. A `.tflite` file uses
    built-in operations alone, and an `.onnx` file has opset 18. A layer that the format cannot hold is named, with
    `unsupported-layer`. A model that trained in mixed precision is exported in `float32`.

    Exporting again replaces the run's `model.tflite` or `model.onnx`, also with a quantised one, but never a
    SavedModel. Nothing at `--output` is replaced, so give each run a folder of its own.

    ### The check of an exported file

    The file is run on eight held-out records and on one batch, or on made-up records if the run's data cannot be read.
    It must give the run's answers to within 0.001 of a probability, or of a number's deviation in `train`. Otherwise
    the error is `export-mismatch`, and nothing is written.

    ### The description

    The file takes the features of `dataset(supervised=True)`, in batches of any size. A `.tflite` file with a recurrent
    layer takes one record. Inputs and outputs are named after their fields, changed where a name is not plain ASCII or
    would clash. `classes.txt` has the classes of the first target that has any. `tokenizer.json` cuts a text where the
    run did, and a second text has `tokenizer_2.json`. `model.FORMAT.json` has these keys:

    - `format_version`: 1.
    - `source_fields`: the raw fields that are needed, with their types. A `date` is seconds since 1970, on the calendar
      of its `timezone`. A CSV source stripped spaces, and read a value among `missing` as a gap or as the `default`. A
      gap in text is `""`.
    - `inputs`, by name: the `field`, `dtype` and `shape`, the raw fields that it is made `from`, and the `steps` that
      make it, with their options and `fitted` values.
    - `outputs`, by name: the `field`, `task` and `shape`, any `classes`, and any `thresholds`. Of two classes, the
      second is predicted from its threshold on. Tags have one each.
    - `checksums`: the XXH128 of the exported `file`, and of the run's `model` that it was made from.

    ### Predicting from `model.onnx`

    Only `checkpoint.npz` may be left out of a copy of the run. A `map` function must have `numpy: true`, and sounds and
    videos need their extras. Answers usually agree with the run's own to five digits. A cross-entropy is taken from
    probabilities, so one very sure mistake adds at most 16 to it. ONNX Runtime's telemetry is off, unless you set
    `ORT_DISABLE_TELEMETRY` yourself.

    A file that does not match the checksums is refused with `changed-run`. An earlier release's export has none, and is
    used with a warning, unless it is older than the model's file. A quantised file gives other answers, so it is used
    only with `PIPE_USE_ONNX=1`.

    ### Quantised files

    `--quantize` calibrates on 200 records of `train`, and scores all of `validation`, or else of `test` or `train`. The
    figures are kept under `quantization` in the description. A calibrated `.tflite` file gives probabilities in steps
    of 1/256, which raises a confident model's loss. A model of a few kilobytes may grow.

    Where calibrating moves a probability by over 0.02 on average, or a number by that share of its deviation, 8 bits
    for the weights alone are tried too, and the file that is closer on `train` is kept. A model with a recurrent layer
    gets only that. It is marked with a star in these accuracies on `validation`, from one run each:

    | Model | Size | Before | As `.tflite` | As `.onnx` |
    |---|---|--:|--:|--:|
    | Frozen ResNet-18 on the flowers, 39 records | 44.7 MB to 11.3 MB | 89.7% | 92.3% | 89.7% * |
    | `mlp` on UCI Adult | 1.8 MB to 0.48 MB | 87.1% | 87.1% * | 87.1% |
    | Words of the SMS Spam Collection | 17.8 MB to 4.5 MB | 99.4% | 99.4% | 99.4% |

    ### SavedModel

    The endpoint `serve` takes a dict of prepared features, as `model.keras` does. Several targets give a dict, and the
    classes are under `classes` in `run.json`.

    `serve_records` takes the source's own fields, with a file's bytes in place of its path, and a date as seconds. It
    reads values as `pipe predict` does and gives the model the same pixels, but decodes only JPEG and PNG. For a CSV
    source it strips spaces, and applies `missing` and `default`. A gap is NaN or empty text. The endpoint is absent if
    a step needs Python, as tokens, sounds, windows, time zones, a plugin's steps and `multi_hot` on a feature do.
    """
    named = _format_by_suffix(output)
    format = format or named or ExportFormat.saved_model
    if named not in (None, format):
        raise typer.BadParameter(f"this is the name of a {named} file, not of {format}", param_hint="--output")
    is_file = format != ExportFormat.saved_model
    if quantize and not is_file:
        raise typer.BadParameter("it needs --format tflite or --format onnx", param_hint="--quantize")
    address = shown_address(output or run)
    if is_file:
        address = address if named else shown_address(f"{address}/model.{format}")
        # A GPU's TF32 would itself disagree with the file.
        overrides = [*(overrides or []), "runtime.device=cpu"]
    elif not output:
        address = shown_address(f"{address}/{format}")
    with opened_predictor(run, overrides, trust_code, own_model=True) as predictor, waiting("Exporting"):
        from pipeline_cli.learning.exports import ExportedFolder, ExportRequest, export_run

        replaces = is_file and output is None
        verb = "Replaced" if replaces and exists(absolute(address)) else "Wrote"
        result = export_run(predictor, ExportRequest(format.value, address, quantize, replaces))
    if isinstance(result, ExportedFolder):
        say(f"{verb} {address}, with {' and '.join(result.endpoints)}")
        return
    say(f"{verb} {address} ({size_text(result.size)}), with {listing(result.files_beside)}")
    checked = f"{result.runtime} gives the run's answers for {counted(result.checked_records, 'record')}."
    say(f"Before quantising, {checked}" if quantize else checked)
    if not result.takes_batches:
        say("It takes one record at a time.")
    if result.quantization:
        _print_quantization(result.quantization)


def _format_by_suffix(output: str | None) -> ExportFormat | None:
    files = ExportFormat.tflite, ExportFormat.onnx
    return next((format for format in files if output and output.lower().endswith(f".{format}")), None)


def _print_quantization(found: Quantization) -> None:
    is_smaller = found.bytes_after < found.bytes_before
    if not is_smaller:
        say("The file is no smaller, since this model has few weights.", "yellow")
    if found.calibrated:
        say("Weights and activations are 8-bit, calibrated on train.")
    elif is_smaller:
        say(f"Only the weights are 8-bit, since {found.reason}.")
    change = f"{found.bytes_after / found.bytes_before - 1:+.0%}"
    rows = [["size", size_text(found.bytes_before), size_text(found.bytes_after), change]]
    for name, before in found.scores_before.items():
        after = found.scores_after[name]
        sign = "+" if after > before else ""
        rows.append([f"{found.split} {name}", figure(before), figure(after), sign + figure(after - before)])
    say()
    print_table(["", "float32", "quantised", "change"], rows, wraps=False)
