"""Declares the warnings about images and their annotations."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_SOURCE = {
    "orphan-annotation": "An annotation belongs to no image. `pipe audit` counts this as an error.",
    "empty-box": "A box has no area in its image, and is left out.",
}
_OF_AUDIT = {
    "near-duplicate": "An image is a resized or recompressed copy of one in another split.",
    "unknown-mask-value": "A mask has a value far from the others. For a target it is an error.",
    "transparent-image": "A drawing on a transparent ground cannot be seen against `decode`'s `background`.",
}
WARNING_CODES = [WarningCodes("source", _OF_SOURCE), WarningCodes("audit", _OF_AUDIT)]
