"""The warnings that no rule gives. `ignore` takes their codes too, and the reference lists them."""

# Warnings that sources give while they read.
SOURCE_WARNINGS = {
    "mixed-column": "Numbers are read as text because of a few other values, quotes in JSON or a sheet's text cells.",
    "numeric-header": "A CSV file's header looks like a record.",
    "title-rows": "A CSV file's first line was taken for a title, but could be its header.",
    "stray-quote": "A quote in a CSV file may be an ordinary character, and so join rows into one record.",
    "one-record": "A JSON Lines file is one record, but looks like a whole table.",
    "rare-keys": "JSON records have thousands of keys that few of them share, which are left out.",
    "totals-row": "A table's last row looks like totals, and is read as a record.",
    "unworked-formula": "A workbook was saved with formulas whose values were never worked out. It is an error.",
    "split-leak": "`path` gives one file to two splits. `pipe audit` also compares the splits' content.",
    "orphan-annotation": "An annotation belongs to no image. `pipe audit` counts this as an error.",
    "empty-box": "A box has no area in its image, and is left out.",
    "doubtful-class": "A folder among the class folders is left out as no class, or is read although it may be none.",
}
OTHER_WARNINGS = {
    "drift": "The input of `pipe predict` has values, units or gaps that train did not.",
    "stale-lock": "With `validate --locked`, settings differ from those in the lock.",
}
AUDIT_WARNINGS = {
    "near-duplicate": "An image is a resized or recompressed copy of one in another split.",
    "conflicting-labels": "Records with the same content have different labels.",
    "class-absent": "A split has no record of some class. For class folders, other commands say so too.",
    "target-leak": "The values of a feature, or the sum of a few, give the target away.",
    "unknown-mask-value": "A mask has a value far from the others. For a target it is an error.",
    "silent-sound": "The part of a sound that is read stays 80 dB below full scale.",
    "clipped-sound": "Over one in a thousand of a sound's samples lie flat at full scale.",
    "text-cut": "`tokenize` cuts off part of a split's texts. `pipe run` says so too.",
    "unknown-tokens": "Over a quarter of a held-out split's tokens are not in the vocabulary.",
    "not-checked": "Files that an audit could not open or decode, or functions that it did not run.",
    "transparent-image": "A drawing on a transparent ground cannot be seen against `decode`'s `background`.",
}
