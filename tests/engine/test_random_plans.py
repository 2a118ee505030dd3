"""Random chains of steps: the inferred schema and count are right, and optimising changes no element."""

import re

import numpy as np
from harness import PHOTOS, check, inline
from hypothesis import assume, example, given, reject, settings
from hypothesis import strategies as st

import pipeline_cli


def sized(name, most, least=1):
    return st.integers(least, most).map(lambda size: {name: size})


ORDER = st.one_of(
    st.sampled_from(["shuffle", "cache", {"cache": "disk"}, "prefetch", "repeat", "unbatch"]),
    *(sized(name, most) for name, most in [("shuffle", 6), ("batch", 5), ("repeat", 3), ("take", 14), ("skip", 4)]),
    st.sampled_from([{"batch": {"size": 3, "drop_remainder": True}}, {"shard": {"count": 2, "index": 1}}]),
)
TABLE = st.sampled_from(
    [
        {"filter": "n % 3 != 1"},
        {"filter": "x > 0 or word == 'b'"},
        {"map": {"fields": {"x": "log(abs(x) + 1) * 3 + x * 3 + n", "z": "x / 7"}}},
        {"fill": "x"},
        {"normalize": ["x", "n"]},
        {"categorize": "word"},
        {"drop": "word"},
        {"select": ["n", "x"]},
        {"rename": {"fields": {"x": "n", "n": "x"}}},
        {"cast": {"fields": {"n": "float64"}}},
    ]
)
IMAGE = st.sampled_from(
    [
        {"resize": 9},
        {"resize": {"size": [8, 10], "fit": "crop", "antialias": True}},
        {"random_crop": 6},
        {"center_crop": 6},
        {"random_resized_crop": 8},
        "random_flip",
        "random_rotate",
        "random_color",
        "rescale",
        {"normalize": "image"},
        {"filter": "label == 'a'"},
        {"filter": "mean(image) > 0.3"},
        {"categorize": "label"},
        {"drop": "path"},
    ]
)


def expected_refusals(source, steps):
    """Why this chain may be refused, worked out from the steps alone."""
    fields = set(source.get("fields", ("path", "label")))
    codes, depth, is_endless, side = set(), 0, False, None
    for step in steps:
        name, options = (step, None) if isinstance(step, str) else next(iter(step.items()))
        needed = set(re.findall(r"\b(?:n|x|word|label|path)\b", str(options)))
        if needed - fields:
            codes.add("unknown-field")
        if (name in ("filter", "decode") and depth) or (step == "shuffle" and is_endless):
            codes.add("invalid-order")
        if name == "unbatch" and not depth:
            codes.add("shape-mismatch")
        # A text field that was categorised is a number.
        if name == "filter" and "categorize" in str(steps) and "'" in options:
            codes.add("invalid-expression")
        if name.endswith("crop"):
            if side and side < options:
                codes.add("shape-mismatch")
            side = options
        if name == "select":
            fields = set(options)
        elif name == "drop":
            fields -= {options}
        depth = max(0, depth + (name == "batch") - (name == "unbatch"))
        is_endless = (is_endless or step == "repeat") and name != "take"
    return codes


def check_if_sound(project, source, steps, **rest):
    try:
        pipeline = project.load(source, *steps, **rest)
    except pipeline_cli.PipeError as error:
        assert error.diagnostics[0].code in expected_refusals(source, steps), error
        reject()
    assume(not set(project.codes()) & {"endless-cache", "shape-mismatch", "empty-dataset"})
    check(pipeline)


@settings(max_examples=45)
@given(st.lists(ORDER | TABLE, min_size=2, max_size=7))
def test_table_plans(project, steps):
    x = np.where(np.arange(13) == 4, np.nan, np.linspace(-2, 3, 13)).tolist()
    check_if_sound(project, inline(n=list(range(13)), x=x, word=list("abcabcabcabca")), steps)


@settings(max_examples=20)
@example([], [{"resize": 9}, "rescale", {"random_crop": 6}, {"categorize": "label"}, {"cache": "disk"}], False)
@given(st.lists(ORDER, max_size=1), st.lists(ORDER | IMAGE, min_size=2, max_size=6), st.booleans())
def test_image_plans(project, before, after, skip):
    if not (project.root / "photos").exists():
        project.photos(7, (10, 12))
    project.write("bad/a/0.png", "junk")
    rest = {"on_error": "skip", "max_errors": 1} if skip else {}
    check_if_sound(
        project, PHOTOS | {"path": ["bad", "photos"] if skip else "photos"}, [*before, "decode", *after], **rest
    )
