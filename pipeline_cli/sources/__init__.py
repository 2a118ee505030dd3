"""Every source that a spec can name."""

from __future__ import annotations

from pipeline_cli.sources.base import Reading, Source
from pipeline_cli.sources.combined import Concat, Zip
from pipeline_cli.sources.csv import Csv
from pipeline_cli.sources.files import Files
from pipeline_cli.sources.fixed_length import FixedLength
from pipeline_cli.sources.image_folder import ImageFolder
from pipeline_cli.sources.inline import Inline
from pipeline_cli.sources.jsonl import Jsonl
from pipeline_cli.sources.manifest import Manifest
from pipeline_cli.sources.numpy import Numpy
from pipeline_cli.sources.parquet import Parquet
from pipeline_cli.sources.tfrecord import TfRecord

SOURCES: tuple[type[Source], ...] = (
    Inline, Csv, ImageFolder, Files, Manifest, FixedLength, TfRecord, Parquet, Jsonl, Numpy, Concat, Zip,
)  # fmt: skip

__all__ = ["SOURCES", "Reading", "Source"]
