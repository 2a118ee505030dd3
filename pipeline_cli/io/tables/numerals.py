"""Numbers as people write them, with grouped digits, currency signs, brackets and percent signs."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline_cli.io.tables.arrow import mask_to_arrow, matches, to_numpy

NUMBER = r"(?i)^-?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
# Programs differ in the space and the apostrophe that they group digits with.
_GROUP_MARKS = {" ": r"[ \x{a0}\x{202f}\x{2009}]", "'": r"['\x{2019}]", ",": ",", ".": r"\."}
_SPACE = r"[ \t\x{a0}\x{202f}\x{2009}]"
_UNIT = r"(?:[A-Z]{1,3}\$|\p{Sc}|%)"
_DIGITS = r"[.,]?\d(?:[\d.,' \x{a0}\x{202f}\x{2009}\x{2019}]*[\d.])?"


def parse_numbers(
    strings: pa.Array, *, decimal: str | None = ".", thousands: str | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The float64 values of strings with no nulls, and which of them are numbers. The others are NaN.

    `$1,200.50` is 1200.5, `(3.00)` is -3 and `12%` is 0.12. One that could be read in two ways is no number.
    """
    plain = plain_amounts(strings, decimal, thousands)
    fits, values = matches(plain, NUMBER), np.full(len(strings), np.nan)
    if fits.any():
        values[fits] = to_numpy(plain.filter(mask_to_arrow(fits)).cast(pa.float64()))
    return values, fits


def plain_numbers(strings: pa.Array, decimal: str | None, thousands: str | None) -> pa.Array:
    """Without groups, and with a decimal point and an ASCII sign. A `decimal` of None is either mark."""
    if thousands:
        strings = _ungrouped(strings, thousands, r"([.,]\d*)?")
    if decimal != ".":
        strings = pc.replace_substring(strings, ",", ".")
    if to_numpy(pc.starts_with(strings, "+")).any() or not to_numpy(pc.string_is_ascii(strings)).all():
        strings = pc.replace_substring(pc.replace_substring_regex(strings, r"^\+([\d.])", r"\1"), "\u2212", "-")
    return strings


def plain_amounts(strings: pa.Array, decimal: str | None, thousands: str | None) -> pa.Array:
    """As `plain_numbers`, for a column that is known to hold numbers. What is no number will not match NUMBER."""
    plain = plain_numbers(strings, decimal, thousands)
    others = ~matches(plain, NUMBER)
    if decimal == "," and not thousands:
        others |= is_grouped(strings, ".")
    if not others.any():
        return plain
    written = strings.filter(mask_to_arrow(others))
    amounts = bare = _without_units(written)
    if decimal and not thousands:
        # Beside a decimal mark, the other mark can only group digits.
        amounts = _ungrouped(bare, "." if decimal == "," else ",", rf"[{decimal}]\d+")
    amounts = plain_numbers(amounts, decimal, thousands)
    is_share = pc.match_substring(written, "%")
    amounts = pc.if_else(is_share, pc.replace_substring_regex(amounts, r"^(.+)$", r"\1e-2"), amounts)
    if decimal != "." and not thousands:
        is_ambiguous = is_grouped(bare, ".") | (is_grouped(bare, ",") & (decimal is None))
        amounts = pc.if_else(mask_to_arrow(is_ambiguous), pc.utf8_slice_codeunits(amounts, 0, 0), amounts)
    return pc.replace_with_mask(plain, mask_to_arrow(others), amounts)


def is_grouped(strings: pa.Array, mark: str, fraction: str = "") -> np.ndarray:
    """Which are digits in groups of three, or in India's groups of two and three."""
    triples = rf"[1-9]\d{{0,2}}({_GROUP_MARKS[mark]}\d{{3}})+"
    groups = triples + r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "," else triples
    return matches(strings, rf"^[-+\x{{2212}}]?({groups}){fraction}$")


def marks_hint(strings: pa.Array, decimal: str | None, thousands: str | None) -> str | None:
    """The option that would make a number of the one string, if it needs one and there is one."""
    if parse_numbers(strings, decimal=decimal, thousands=thousands)[1][0]:
        return None
    bare = _without_units(strings)
    fixes = [f'`thousands: "{mark}"`' for mark in _GROUP_MARKS if is_grouped(bare, mark, r"([.,]\d*)?")[0]]
    fixes += [f'`decimal: "{mark}"`' for mark in ",." if matches(bare, rf"^[-+]?\d*[{mark}]\d+$")[0]]
    return f"Set {' or '.join(fixes)}." if fixes else None


def _ungrouped(strings: pa.Array, mark: str, fraction: str) -> pa.Array:
    joined = pc.replace_substring_regex(strings, _GROUP_MARKS[mark], "")
    return pc.if_else(mask_to_arrow(is_grouped(strings, mark, fraction)), joined, strings)


def _without_units(strings: pa.Array) -> pa.Array:
    """Takes off one unit, and turns brackets or a final minus into a sign. Two of either are left to be refused."""
    strings = pc.replace_substring_regex(strings, rf"^{_SPACE}+|{_SPACE}+$", "")
    sign = r"[-+\x{2212}(]?"
    before = rf"^({sign}){_SPACE}*{_UNIT}{_SPACE}*({sign}){_SPACE}*({_DIGITS}){_SPACE}*([-)]?)$"
    after = rf"^({sign}){_SPACE}*({_DIGITS}){_SPACE}*([-)]?){_SPACE}*{_UNIT}{_SPACE}*([-)]?)$"
    strings = pc.replace_substring_regex(strings, before, r"\1\2\3\4")
    strings = pc.replace_substring_regex(strings, after, r"\1\2\3\4")
    return pc.replace_substring_regex(strings, rf"^(?:\({_SPACE}*({_DIGITS}){_SPACE}*\)|({_DIGITS})-)$", r"-\1\2")
