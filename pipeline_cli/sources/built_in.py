"""The sources that suit any kind of data, as the registry finds them."""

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
from pipeline_cli.sources.mix import Mix
from pipeline_cli.sources.numpy import Numpy
from pipeline_cli.sources.objects.python import PythonSource
from pipeline_cli.sources.parquet.source import Parquet
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.sources.shards.source import Shards
from pipeline_cli.sources.sql.source import Sql
from pipeline_cli.sources.tfrecord.source import TfRecord
from pipeline_cli.sources.warning_codes import WARNING_CODES as WARNING_CODES
from pipeline_cli.sources.webdataset import WebDataset

KINDS = (FileName,)
SOURCES = (
    Inline,
    Csv,
    Excel,
    Files,
    Manifest,
    FixedLength,
    TfRecord,
    WebDataset,
    Shards,
    Parquet,
    Json,
    Jsonl,
    Numpy,
    Sql,
    PythonSource,
    Concat,
    Zip,
    Join,
    Mix,
)
