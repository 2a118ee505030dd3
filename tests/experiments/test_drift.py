import numpy as np
import pandas as pd
import pytest
from harness import PENGUINS

from pipeline_cli.schema import Field
from pipeline_cli.tables.columns import Dense, Text
from pipeline_cli.tables.table import Table
from pipeline_cli.versions.drift import DriftBaseline

BIRDS = pd.read_csv(PENGUINS["path"])


def table_of(frame):
    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    columns = {it: Text.of(frame[it].fillna("")) if it in texts else Dense(frame[it].to_numpy()) for it in frame}
    return Table({it: Field("string" if it in texts else "float64") for it in frame}, columns, len(frame), "")


def drift(trained, given, categories=()):
    return list(DriftBaseline.of(table_of(trained), list(trained), categories).drift(table_of(given), list(trained)))


def test_parts_of_the_same_data_raise_none():
    parts = [
        BIRDS,
        BIRDS.head(20),
        *(part for _, part in BIRDS.groupby("species")),
        *(BIRDS[n : n + 1] for n in range(12)),
    ]
    assert [found for part in parts for found in drift(BIRDS, part)] == []


@pytest.mark.parametrize("size", [5, 50, 2000])
def test_new_draws_from_the_same_source_raise_none(size):
    def draw(count):
        names = [f"n{it}" for it in random.zipf(1.3, count)]
        gains = random.lognormal(8, 1, count) * (random.random(count) < 0.05)
        return pd.DataFrame({"wage": random.lognormal(3, 1, count), "gain": gains, "name": names})

    random = np.random.default_rng(size)
    trained = draw(1000)
    assert [found for _ in range(20) for found in drift(trained, draw(size))] == []


@pytest.mark.parametrize(
    ("name", "change", "claim"),
    [
        ("body_mass_g", lambda it: it / 1000, "units"),
        ("bill_length_mm", lambda it: it / 2.54, "units"),
        ("bill_depth_mm", lambda it: it.mask(it.index % 5 == 0, it * 10), "units"),
        ("island", lambda it: it.str.upper(), "'BISCOE'"),
        ("sex", lambda it: it.where(it == "none"), "missing in all"),
        ("year", lambda it: it.mask(it == 2009, 2010), "never had"),
    ],
)
def test_a_changed_field_is_named(name, change, claim):
    [found] = drift(BIRDS, BIRDS.assign(**{name: change(BIRDS[name])}), ["year"])
    assert found.startswith(f"'{name}'") and claim in found


def test_growth_is_not_put_down_to_units():
    [found] = drift(BIRDS, BIRDS.assign(body_mass_g=BIRDS.body_mass_g + 1500))
    assert found.endswith("but was 2700 to 6300 in the run's data")


def test_smaller_units_within_the_old_range_are_found():
    trained = pd.DataFrame({"cents": np.random.default_rng(0).exponential(500, 1000).round() * (np.arange(1000) % 2)})
    assert "in size" in drift(trained, trained / 100)[0]


def test_predict_warns_of_the_fields_that_the_model_needs(project):
    train = {"target": "species", "features": ["body_mass_g", "island"], "model": "linear", "epochs": 1}
    project.pipe("run", project.spec(PENGUINS, train=train), "--output", "run")
    BIRDS.assign(body_mass_g=BIRDS.body_mass_g / 1000, bill_depth_mm=0, species=None).to_csv("new.csv", index=False)
    predict = ("predict", "run", "new.csv", "--output", "p.csv")
    assert project.pipe(*predict).stderr.count("warning[drift]: 'body_mass_g'") == 1
    assert len(project.json(*predict)["drift"]) == 1 and "drift" not in project.json(*predict, "--set", "ignore=drift")
