"""With no `separator`, the training data shows what stands between tags."""

import pytest
from harness import inline


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["science fiction, drama", "drama", "film noir"], ["drama", "film noir", "science fiction"]),
        (["Shoes, Bags & Belts|Women", "Women", "Men;Women"], ["Men", "Shoes, Bags & Belts", "Women"]),
        (["red blue", "blue green", "red"], ["blue", "green", "red"]),
        (["red blue", "blue,red", "red|green|blue"], ["blue", "green", "red"]),
    ],
)
def test_a_space_or_a_comma_may_be_part_of_a_tag(project, cells, tags):
    pipeline = project.load(inline(x=[1.0, 2.0, 3.0], y=cells), train={"target": "y", "task": "multilabel"})
    [(_, target)] = pipeline.loader(supervised=True)
    assert pipeline.classes() == tags
    assert target.tolist() == [[tag in cell for tag in tags] for cell in cells]


def test_named_tags_may_have_spaces(project):
    step = {"multi_hot": {"fields": "y", "values": ["film noir", "drama"]}}
    assert project.columns(inline(y=["film noir", "drama"]), step)["y"] == [1, 0, 0, 1]
