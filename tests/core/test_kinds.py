import json

import pytest

from pipeline_cli.core.fields import Field, field_for_worker, field_from_json, field_on_worker, field_to_json
from pipeline_cli.core.kinds import BYTES, CONSTANT, DATE, PATH, VALUE, registered_kinds

KINDS = [*map(type, (VALUE, CONSTANT, PATH, BYTES, DATE)), *registered_kinds]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.name)
def test_a_field_of_every_kind_comes_back_from_json(kind):
    plain = Field("float32", (None, 4), kind())
    stored = json.loads(json.dumps(field_to_json(plain)))
    assert stored["role"] == kind.name and field_from_json(stored) == plain
    rich = Field("float32", (None, 4), kind(frozenset("ab"), 3), scaled="rescale", bounds=(0, 1))
    assert field_on_worker(json.loads(json.dumps(field_for_worker(rich)))) == rich


def test_no_two_kinds_are_equal():
    assert len({Field(kind=kind()) for kind in KINDS}) == len(KINDS)


@pytest.mark.parametrize(
    ("field", "name"),
    [
        (Field("uint8", (8, 8)), "image"),
        (Field("float32", (8, 8, 3)), "image"),
        (Field("float32", (8, 8)), "value"),
        (Field("uint8", (8, 8), over_rows=True), "value"),
        (Field("uint8", (8, 8), CONSTANT), "constant"),
    ],
)
def test_only_an_array_of_no_declared_kind_is_judged_by_its_shape(field, name):
    assert (field.apparent_kind.name, field.is_raster) == (name, name == "image")
