"""The steps and formats that suit any kind of data, as the registry finds them."""

from pipeline_cli.steps.computed.filter import Filter
from pipeline_cli.steps.computed.map import Map
from pipeline_cli.steps.decode import with_format_options
from pipeline_cli.steps.duplicates.dedupe import Dedupe
from pipeline_cli.steps.expanding.explode import Explode
from pipeline_cli.steps.expanding.flat_map import FlatMap
from pipeline_cli.steps.fields.categorize import Categorize
from pipeline_cli.steps.fields.columns import Cast, Drop, Rename, Select
from pipeline_cli.steps.fields.fill import Fill
from pipeline_cli.steps.fields.multi_hot import MultiHot
from pipeline_cli.steps.fields.normalize import Normalize
from pipeline_cli.steps.formats.npy import NpyFormat
from pipeline_cli.steps.formats.raw import RawFormat
from pipeline_cli.steps.stream.balance import Balance
from pipeline_cli.steps.stream.batching import Batch, Unbatch
from pipeline_cli.steps.stream.buffering import Cache, Prefetch
from pipeline_cli.steps.stream.repeat import Repeat
from pipeline_cli.steps.stream.shuffle import Shuffle
from pipeline_cli.steps.stream.slicing import Shard, Skip, Take
from pipeline_cli.steps.views import Views

# Before STEPS, since `with_format_options` asks the registry for these.
FORMATS = (NpyFormat, RawFormat)
STEPS = (
    with_format_options(),
    Map,
    Filter,
    Dedupe,
    Explode,
    FlatMap,
    Select,
    Drop,
    Rename,
    Cast,
    Fill,
    Normalize,
    Categorize,
    MultiHot,
    Views,
    Shuffle,
    Balance,
    Batch,
    Unbatch,
    Repeat,
    Take,
    Skip,
    Shard,
    Cache,
    Prefetch,
)
