"""Every source that a spec can name."""

from __future__ import annotations

from pipeline_cli.options import type_name
from pipeline_cli.sources.annotations.coco import Coco
from pipeline_cli.sources.annotations.voc import Voc
from pipeline_cli.sources.annotations.yolo import Yolo
from pipeline_cli.sources.base import Reading, Source, parse_source
from pipeline_cli.sources.class_folders import AudioFolder, ImageFolder, TextFolder
from pipeline_cli.sources.combined import Concat, Zip
from pipeline_cli.sources.csv.source import Csv
from pipeline_cli.sources.excel.source import Excel
from pipeline_cli.sources.files import Files
from pipeline_cli.sources.fixed_length import FixedLength
from pipeline_cli.sources.inline import Inline
from pipeline_cli.sources.join import Join
from pipeline_cli.sources.json.document import Json
from pipeline_cli.sources.json.lines import Jsonl
from pipeline_cli.sources.manifest import Manifest
from pipeline_cli.sources.numpy import Numpy
from pipeline_cli.sources.parquet.source import Parquet
from pipeline_cli.sources.tfrecord.source import TfRecord
from pipeline_cli.sources.webdataset import WebDataset

SOURCES: tuple[type[Source], ...] = (
    Inline, Csv, Excel, ImageFolder, AudioFolder, TextFolder, Files, Manifest, FixedLength, TfRecord, WebDataset,
    Parquet, Json, Jsonl, Numpy, Coco, Voc, Yolo, Concat, Zip, Join,
)  # fmt: skip

__all__ = ["SOURCES", "Reading", "Source", "parse_source", "source_for_file"]


def source_for_file(path: str) -> str | None:
    """The type of the first source that claims a file, for `pipe init` and for a run's new data."""
    return next((type_name(source) for source in SOURCES if source.claims(path)), None)
