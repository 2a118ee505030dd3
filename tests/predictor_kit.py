"""Checks that a run gives the same answers for files, a DataFrame, dicts, and a server's requests."""

import numpy as np
import pandas as pd
import pytest

from pipeline_cli.learning.predicting.description import input_fields, output_columns
from pipeline_cli.learning.predicting.options import PredictOptions

# They say where a record came from, which differs between the forms.
PLACES = ("file", "path", "row")
TYPES = {"number": float, "integer": int, "boolean": bool, "string": str, "array": np.ndarray}


def cells(rows):
    """Rows, or a DataFrame's, with no places, with None for a gap, and with lists for arrays."""

    def plain(cell):
        return cell.tolist() if isinstance(cell, np.ndarray) else None if pd.isna(cell) else cell

    rows = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    return [{name: plain(cell) for name, cell in row.items() if name not in PLACES} for row in rows]


def near(rows):
    def close(cell):
        return pytest.approx(cell, rel=1e-4, abs=1e-5) if isinstance(cell, float) else cell

    return [{name: close(cell) for name, cell in row.items()} for row in cells(rows)]


def assert_forms_agree(run, paths, records, sent=None, *, by_record=True):
    """`records` are those of the files at the `paths`, and `sent` are the same with no path in them."""
    predictor, options = run._predictor, PredictOptions(probabilities=True)
    sent = sent or records
    expected = near(run.predict(paths, probabilities=True))
    assert len({str(row) for row in expected}) > 1
    for data in (records, pd.DataFrame(records), sent):
        assert cells(run.predict(data, probabilities=True)) == expected

    predictor.warm_up()
    inputs = [sent, [{}], *([record] for record in sent)] if by_record else [sent, [{}], sent]
    whole, refused, *others = predictor.answer(inputs, options)
    assert isinstance(whole, list), whole
    assert cells(whole) == expected
    assert cells([row for rows in others for row in rows]) == expected
    assert refused.diagnostics[0].code == "unknown-field"

    columns = output_columns(predictor, options)
    for row in whole:
        assert list(row) == [it.name for it in columns]
        assert all(row[it.name] is None or type(row[it.name]) is TYPES[it.type] for it in columns)
    assert {it.name for it in input_fields(predictor) if it.required} <= sent[0].keys()
