"""`pipe export`: writes a run's model in a format that other programs load."""

from __future__ import annotations

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline_cli.cli.arguments import Overrides, RunPath, TrustCode, Verbose
from pipeline_cli.cli.opening import opened_predictor
from pipeline_cli.cli.outputs import shown_address
from pipeline_cli.cli.rendering.scores import figure
from pipeline_cli.cli.rendering.terminal import print_table, say, waiting
from pipeline_cli.core.wording import counted, listing, size_text
from pipeline_cli.io.locations.access import exists
from pipeline_cli.io.locations.addresses import absolute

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
    """Write a run's model for a server, a phone or ONNX Runtime."""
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
