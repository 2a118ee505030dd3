"""Declares the warnings that sources give while they read."""

from pipeline_cli.core.warning_codes import WarningCodes

_OF_SOURCE = {
    "mixed-column": "Numbers are read as text because of a few other values, quotes in JSON or a sheet's text cells.",
    "numeric-header": "A CSV file's header looks like a record.",
    "title-rows": "A CSV file's first line was taken for a title, but could be its header.",
    "stray-quote": "A quote in a CSV file may be an ordinary character, and so join rows into one record.",
    "one-record": "A JSON Lines file is one record, but looks like a whole table.",
    "rare-keys": "JSON records have thousands of keys that few of them share, which are left out.",
    "totals-row": "A table's last row looks like totals, and is read as a record.",
    "unworked-formula": "A workbook was saved with formulas whose values were never worked out. It is an error.",
    "split-leak": "`path` gives one file to two splits. `pipe audit` also compares the splits' content.",
    "unused-split": "A program's `data` has a split that is not train, validation or test, which is left out.",
    "unlabelled": "In a program's `data`, some records of a split have the class -1, which stands for none.",
    "doubtful-class": "A folder among the class folders is left out as no class, or is read although it may be none.",
}
WARNING_CODES = [WarningCodes("source", _OF_SOURCE)]
