"""Reads headers of several rows, which pandas writes for a MultiIndex, and people to group columns.

    Price,Close,Close
    Ticker,AAPL,MSFT
    Date,,

Here two rows are levels, and the third names the index. The columns are `Date`, `Close.AAPL` and `Close.MSFT`.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

from pipeline_cli.io.tables.markers import MISSING

Cells = Sequence[str]
# A header with more rows than this is not found, but `header_rows` may name it.
MOST_LEVELS = 5
# Enough to tell a column of numbers, and few enough for a very wide table.
_ROWS_COMPARED = 30
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,:/ T+-]*([eE][-+]?\d+)?")


def joined_names(rows: Sequence[Cells], levels: int) -> tuple[list[str], int]:
    """One name for each column, and how many of the rows they took: one more than `levels` if a row names the index."""
    if levels == 1:
        return list(rows[0]), 1
    width = max(map(len, rows[:levels]))
    rows = [[*row, *[""] * (width - len(row))] for row in rows[: levels + 1]]
    if len(rows) >= levels > 2 and _index_names(rows[: levels - 1], rows[levels - 1]):
        # The row of index names was counted too.
        levels -= 1
    index = _index_names(rows[:levels], rows[levels]) if len(rows) > levels else []
    columns = [list(column) for column in zip(*rows[:levels], strict=True)]
    for left, column in itertools.pairwise(columns[len(index) :]):
        # A group's name may stand over its first column alone.
        for level in range(len(column) - 1):
            if not column[level] and column[-1] and left[-1] and column[:level] == left[:level]:
                column[level] = left[level]
    # A cell that is merged over several rows gives its name once.
    names = [".".join(part for part, _ in itertools.groupby(filter(None, column))) for column in columns]
    return [*index, *names[len(index) :]], levels + 1 if index else levels


def _index_names(levels: Sequence[Cells], row: Cells) -> list[str]:
    """The first cells of a row that has no others, if they can be the names of pandas' index."""
    count = max((place for place, cell in enumerate(row, 1) if cell), default=0)
    names = list(row[:count])
    # Above the index stand only the names of the levels, in the first column, or in a workbook the index's last.
    headed = sum(any(level[place] for level in levels) for place in range(min(count, len(levels[0]))))
    is_index = count < len(row) and headed <= 1 and all(levels[-1][count:])
    return names if is_index and not _has_number(names) else []


def count_levels(rows: Sequence[Cells]) -> int:
    """How many of a table's first rows are plainly its header, without any row that names the index."""
    rows = list(itertools.takewhile(lambda row: len(row) == len(rows[0]), rows[:_ROWS_COMPARED]))
    found = 1
    for levels in range(2, min(MOST_LEVELS + 1, len(rows))):
        taken = joined_names(rows, levels)[1]
        if _index_names(rows[: levels - 1], rows[levels - 1]):
            break
        if taken < len(rows) and _is_level(rows[: levels - 1], rows[levels - 1], rows[taken:], taken > levels):
            found = levels
    return found


def _is_level(above: Sequence[Cells], row: Cells, records: Sequence[Cells], names_index: bool) -> bool:
    """Whether a row is more of the header, and not the first record."""
    columns = list(zip(*records, strict=True))
    if any(cell in column and _is_word(cell) for cell, column in zip(row, columns, strict=True)):
        return False
    over_numbers = [cell for cell, column in zip(row, columns, strict=True) if _holds_numbers(column)]
    words = [] if _has_number(over_numbers) else list(filter(_is_word, over_numbers))
    # pandas leaves the cells above its index empty.
    has_corner = not row[0] and not any(level[0] for level in above) and all(columns[0])
    under_groups = defaultdict(list)
    for *group, cell in zip(*above, row, strict=True):
        under_groups[tuple(group)].append(cell)
    groups = [cells for group, cells in under_groups.items() if len(cells) > 1 and any(group)]
    if groups and all(len(set(cells)) == len(cells) for cells in groups):
        is_product = len(groups) > 1 and all(cells == groups[0] for cells in groups)
        is_merged_down = any(_is_word(cell) and cell == top for cell, top in zip(row, above[0], strict=True))
        # The first record of a file with no header may repeat a value too.
        is_named = not any(top in column or _has_number([top]) for top, column in zip(above[0], columns, strict=True))
        return bool(words) or has_corner or names_index or (is_named and (is_product or is_merged_down))
    if list(row) == list(above[0]) or any(map(_has_number, above[1:])):
        return False
    if has_corner:
        return bool(words) or names_index
    if names_index:
        return len(words) > 1 or (_holds_numbers(columns[0]) and not _has_number(row[:1]))
    # The words that stand for unknown numbers in a first record are alike. Names and units differ.
    return len(set(words)) > 1


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not _NUMBER_OR_DATE.fullmatch(cell) and bool(re.search(r"[^\W\d]|%", cell))


def _has_number(cells: Cells) -> bool:
    return any(map(_NUMBER_OR_DATE.fullmatch, cells))


def _holds_numbers(cells: Cells) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    return bool(present) and all(map(_NUMBER_OR_DATE.fullmatch, present))
