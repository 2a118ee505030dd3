"""A mosaic of which only some fields are read."""

import numpy as np
import pytest
from harness import BOARDS, MASK

YOLO = {"type": "yolo", "path": str(BOARDS / "data.yaml")}
MASKED = {"type": "files", "path": str(BOARDS / "images"), "beside": {"mask": "../masks/{stem}.png"}}


@pytest.mark.parametrize(
    ("source", "decodes", "name"),
    [(MASKED, ["decode", MASK], "mask"), (YOLO, ["decode"], "boxes"), (YOLO, ["decode"], "classes")],
)
def test_a_field_alone_has_the_same_values(project, source, decodes, name):
    steps = [{"take": 6}, *decodes, {"resize": 16}, "mosaic"]
    whole, alone = (project.records(source, *steps, *last) for last in ([], [{"select": name}]))
    np.testing.assert_equal([it[name] for it in alone], [it[name] for it in whole])


def test_one_box_for_each_record_is_refused(project):
    assert "one box" in project.fault(YOLO, "decode", {"explode": ["boxes", "classes"]}, "mosaic").message
