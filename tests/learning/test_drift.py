import numpy as np
import pandas as pd
import pytest
from harness import CSV, PENGUINS

from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.runs.training_profile import TrainingProfile

BIRDS = pd.read_csv(PENGUINS["path"])


def table_of(frame):
    texts = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    columns = {it: Text.of(frame[it].fillna("")) if it in texts else Dense(frame[it].to_numpy()) for it in frame}
    return Table({it: Field("string" if it in texts else "float64") for it in frame}, columns, len(frame), "")


def drift(trained, given, categories=()):
    return list(TrainingProfile.of(table_of(trained), list(trained), categories).drift(table_of(given), list(trained)))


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


SHAPES_OF_DATA = {
    "constant": lambda random, count: np.full(count, 0.1),
    "rare flag": lambda random, count: (random.random(count) < 0.004) * 1.0,
    "mostly zeros": lambda random, count: random.exponential(50, count) * (random.random(count) < 0.03),
    "counts": lambda random, count: random.poisson(0.2, count) * 1.0,
    "skewed": lambda random, count: random.lognormal(0, 3, count),
    "negative": lambda random, count: -random.lognormal(0, 1.5, count),
    "two scales": lambda random, count: random.choice([1, 1000], count) * random.normal(5, 1, count),
    "mostly gaps": lambda random, count: np.where(random.random(count) < 0.97, np.nan, random.normal(size=count)),
    "large": lambda random, count: 1.7e9 + random.normal(size=count),
    "words": lambda random, count: [f"w{it}" for it in random.zipf(2, count)],
}


def columns_of_all_shapes(random, count):
    return pd.DataFrame({name: draw(random, count) for name, draw in SHAPES_OF_DATA.items()})


@pytest.mark.parametrize("records", [5, 30, 3000])
def test_chance_raises_none_whatever_the_shape_of_the_data(records):
    random = np.random.default_rng(records)
    for _ in range(4):
        trained = columns_of_all_shapes(random, records)
        assert [it for size in (1, 3, 25, 1000) for it in drift(trained, columns_of_all_shapes(random, size))] == []


@pytest.mark.parametrize("name", list(SHAPES_OF_DATA)[:-1])
def test_the_extreme_records_of_the_run_itself_raise_none(name):
    trained = columns_of_all_shapes(np.random.default_rng(0), 10_000)[[name]]
    ordered = trained.dropna().sort_values(name)
    parts = [part for count in (1, 25, 45, 150, 1000) for part in (ordered.head(count), ordered.tail(count))]
    assert [found for part in parts for found in drift(trained, part)] == []


def test_ranges_that_differ_are_written_so():
    trained = pd.DataFrame({"id": 1_700_000_000.0 + np.arange(100)})
    assert drift(trained, trained + 200) == [
        "'id' is 1700000200 to 1700000299 in the input, but was 1700000000 to 1700000099 in the run's data"
    ]


def test_a_stray_value_in_training_hides_no_drift():
    celsius = pd.DataFrame({"heat": np.append(np.random.default_rng(0).uniform(10, 30, 999), 999)})
    assert "in all of the input, but hardly ever" in drift(celsius, celsius[:100] * 1.8 + 32)[0]


def test_later_times_and_rows_of_known_values_are_no_drift(project):
    frame = pd.DataFrame({"t": range(200), "offer": np.arange(200) % 2, "y": np.sin(np.arange(200))})
    frame.to_csv("t.csv", index=False)
    window = {"window": {"size": 3, "horizon": 9, "target": "y", "known": "offer", "order_by": "t"}}
    project.spec(CSV, window, train={"target": "y_next", "epochs": 1, "model": "linear"})
    project.pipe("run", "--output", "run")
    frame[:12].assign(t=frame.t + 900, y=frame.y[:3]).to_csv("new.csv", index=False)
    assert project.json("predict", "run", "new.csv", "--output", "p.csv") == {
        "output": "p.csv",
        "predicted": 1,
        "skipped": 11,
    }
