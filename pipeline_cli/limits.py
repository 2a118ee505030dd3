"""Sizes past which input is refused, so that a damaged file cannot exhaust the machine."""

IMAGE_PIXELS = 175_000_000
CSV_FIELD_BYTES = 16 * 2**20
TFRECORD_BYTES = 2**30
EXPRESSION_DEPTH = 100
EXPRESSION_CHARACTERS = 100_000
SPEC_BYTES = 4 * 2**20
SPEC_DEPTH = 50
SPEC_VALUES = 1_000_000
