"""The words that tables use for a missing value and for a boolean."""

from __future__ import annotations

import string

from pipeline_cli.core.fields import Field, label_text

_LANGUAGES = ("NA", "<NA>", "NA_real_", "NA_integer_", "None", "nil", "NaN", "nan", "NAN", "-NaN", "-nan", "NaT")
_DATABASES = ("\\N", "\\\\N", "null", "NULL", "Null", "(null)", "(NULL)", "[null]", "[NULL]", "<null>", "<NULL>")
_SAS_AND_STATA = (".", "._", *(f".{letter}" for letter in string.ascii_letters))
_WINDOWS_NAN = ("1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN", "-nan(ind)")
_SPREADSHEETS = (
    "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!",
    "#CALC!", "#ERROR!",
)  # fmt: skip
# Among numbers or booleans. In text, these are words like any other.
MISSING = ("", *_LANGUAGES, *_DATABASES, *_SAS_AND_STATA, *_WINDOWS_NAN, *_SPREADSHEETS)
# In lower case, for a column that is known to be boolean.
TRUE_WORDS = ("true", "yes", "1", "1.0")
FALSE_WORDS = ("false", "no", "0", "0.0")


def boolean_words(like: str) -> tuple[str, str]:
    """False and true, in the letter case of `like`."""
    field = Field(spelling=like)
    return label_text(False, field), label_text(True, field)
