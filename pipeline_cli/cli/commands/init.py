"""`pipe init`: writes a first spec for some data, validates it, and says what to do next."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, PrintFormat, field_names
from pipeline_cli.cli.rendering.diagnostic_formats import print_diagnostics
from pipeline_cli.cli.rendering.terminal import print_json, say, waiting
from pipeline_cli.core.diagnostics import PipeError, refusal
from pipeline_cli.core.wording import install_command
from pipeline_cli.io.atomic_writes import write_text
from pipeline_cli.learning.checking import validate


def init(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A table, a text file, an archive or a folder, at any address, or a SQLite file.",
            show_default=False,
        ),
    ],
    target: Annotated[str | None, typer.Option(metavar="FIELD", help="The column to predict.")] = None,
    forecast: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, help="Forecast so many steps of each series. A wide table of them needs no --target."
        ),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD,...", help="For --forecast, the columns of the time, or `none`. By default they are found."
        ),
    ] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="For --forecast, how dates are written, as in %d/%m/%Y.")
    ] = None,
    series: Annotated[
        str | None,
        typer.Option(
            metavar="FIELD,...",
            help="For --forecast, the columns that name a series, or `none`. By default they are found.",
        ),
    ] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Write a language model's batches, from chats or plain text: hf://NAME, a folder or a tokenizer.json.",
        ),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="SPEC", help="Where to write the spec.")] = Path("pipe.yaml"),
    format: OutputFormat = PrintFormat.text,
) -> None:
    """Look at some data, and write a first spec for it.

    The spec has a comment on each repair, and is validated. The command prints the cause of each option that changes
    what is read, and leaves other warnings for you.

    ### What `init` recognises

    | It finds | It writes |
    |---|---|
    | Split folders, or names such as `train_0.csv` and `adult-test.csv` | A `path` for each split |
    | Class folders of sounds or `.txt` files | Their source, with `spectrogram` or `tokenize` |
    | A flat folder of sounds | `files`, labelled by the first word of each name if there are few |
    | A column of dates | `date` with its calendar parts, or `drop` if they are ambiguous |
    | Dates with gaps | A `default` of 1900-01-01, whose calendar parts count as missing |
    | A column of free text | `tokenize` |
    | A column of paths to images or sounds in a nearby folder | A `manifest`, or `decode` with `field` |
    | An archive, tar shards, a workbook, Parquet from the hub, TensorFlow Datasets | Its source, and class names |
    | Images that are embedded in those | `decode` |
    | Images beside masks; COCO, VOC or YOLO | Its source, and the masks' `values` or `colors` |
    | Up to 20,000 photos of 96 pixels or more | A pretrained model, if its extra is installed |
    | A table of numbers and categories, with up to 100 classes or outputs | `model: trees` |
    | A target whose values are mixtures of a few tags | `task: multilabel` |
    | Whole numbers named like codes, such as `zip`, or for a network `weekday` | A `categorize` |
    | Files, or a column of ids | A split with a `key` |
    | A validation split, for a network | `early_stopping` |
    | Other lists whose lengths vary | A `drop` |
    | No header | `names`, from `column_1`; `--target` takes these |
    | A header of several rows | `header_rows` |
    | A totals row at the end of every file | `skip_footer` |
    | Quotes with a backslash before them, or stray quotes | `escape: backslash`, or `quote: none` |
    | A missing or infinite target | A `filter` |
    | Classes that differ from those of `train` by a full stop or by case | A `map` |
    | Features that give the target away | A `drop`, unless no feature would be left |

    It names the files that it leaves out. Class folders win over a table beside them, unless `--target` names a field
    other than `label` or `mask`.

    ### For a language model

    With `--tokenizer`, the spec has a held-out split and no `train`, and ends in `pack`, `shuffle`, `batch` and
    `causal_lm`. Rows have 2,048 tokens, or as many as the tokenizer's model reads if that is fewer. The command looks
    for these, in order:

    - A column of conversations, under any name. It writes `chat`, with any columns `system` and `tools`.
    - A prompt and a response, by names such as `prompt` and `completion`, `question` and `answer`, or `problem` and
      `solution`. It writes `chat`, and a `filter` if some responses are empty. A prompt in parts, such as
      `instruction`, `context` and `input`, gets a `map` that joins them with blank lines.
    - A column `text` or `content`, or the only one with free text. It writes `tokenize`.
    - Text files. It writes the `text` source and `tokenize`. The `unit` is `file` for ten files or more of up to 1 MiB
      each, else `paragraph` if there are blank lines, else `line`.

    It names each column that the model will not see, and refuses a table in which it cannot tell what to learn.
    """
    if re.match(r"\w\w+:/", str(output)):
        raise typer.BadParameter(
            "a spec is read from a disk, so it cannot be written to an address", param_hint="--output"
        )
    if tokenizer and target:
        raise typer.BadParameter("a language model learns its texts, so it takes no --target", param_hint="--tokenizer")
    if tokenizer and forecast:
        raise typer.BadParameter("a language model makes no --forecast", param_hint="--tokenizer")
    if not forecast and (time or time_format or series):
        raise typer.BadParameter("--time, --time-format and --series describe a forecast", param_hint="--forecast")
    from pipeline_cli.learning.drafts.forecasts import ForecastRequest
    from pipeline_cli.learning.learner import learner_for
    from pipeline_cli.tools.init.writing import write_forecast, write_starter

    _refuse_existing(output)
    with waiting("Reading the data"):
        if forecast:
            request = ForecastRequest(forecast, _fields(time), _fields(series), time_format)
            text, draft = write_forecast(data, target, output.absolute().parent, request)
        else:
            text, draft = write_starter(data, target, output.absolute().parent, tokenizer)
    # Reading may have taken minutes.
    _refuse_existing(output)
    write_text(output, text)
    checked = validate(str(output), (), with_data=True)
    if any(found.severity == "error" for found in checked.diagnostics):
        say(f"Wrote {output}, but it needs these mended:", error=True)
        raise PipeError(*checked.diagnostics)
    print_diagnostics(checked.diagnostics, error=True)
    if format == PrintFormat.json:
        print_json({"spec": str(output)})
    elif draft.next_step:
        say(f"Wrote {output}. {draft.next_step.format(spec=output)}")
    elif not draft.train:
        say(f"Wrote {output}. To train, name a target in it, or run init with --target.")
    elif checked.planner and not (learner := learner_for(checked.planner.spec.document)).is_installed():
        say(f"Wrote {output}. Next, in Python: pipeline_cli.load({str(output)!r}).loader(supervised=True)")
        say(f"Training with pipe itself needs {learner.library}: {install_command(learner.extra)}")
    else:
        say(f"Wrote {output}. Next: pipe run{'' if output == Path('pipe.yaml') else f' {output}'}")


def _fields(names: str | None) -> tuple[str, ...] | None:
    if names is None:
        return None
    return () if names == "none" else field_names([names])


def _refuse_existing(output: Path) -> None:
    if output.exists():
        raise refusal("file-exists", "this file already exists", output, hint="Choose another --output.")
