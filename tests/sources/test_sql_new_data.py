"""Databases as the new data of a run, and their URLs in the wrong places."""

import contextlib
import sqlite3

import pytest
from harness import HOLD_OUT, numbers, read_csv

URL = "postgresql://me:hun.ter/2=x@localhost/shop"


def database(file, script):
    with contextlib.closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


def train(project, query):
    values = ", ".join(f"({n}, {n % 7}.5, '{'ab'[n % 2]}')" for n in range(40))
    database("old.db", f"CREATE TABLE t (id, price, label); INSERT INTO t VALUES {values}")
    source = {"type": "sql", "url": "sqlite:///old.db", "query": query}
    settings = {"target": "label", "features": ["price"], "model": "linear", "epochs": 1}
    project.spec(source, split={**HOLD_OUT, "key": "id"}, train=settings)
    project.pipe("run", "--output", "run")


def predicted(project, key, *args):
    assert "SELECT" in project.pipe("predict", "run", *args, "--output", "out.csv").stderr
    return [row[key] for row in read_csv("out.csv")]


def test_every_row_is_predicted_and_named_by_its_key(project):
    train(project, "SELECT id, price, label FROM t WHERE label IS NOT NULL")
    database("half.db", "CREATE TABLE t (id, price, label); INSERT INTO t VALUES (9, 1.5, NULL), (7, 2.5, 'a')")
    assert predicted(project, "id", "half.db") == ["7", "9"]
    assert predicted(project, "id", "half.db", "--set", "source.query=SELECT * FROM t WHERE id > 8") == ["9"]
    project.pipe("evaluate", "run", "half.db")
    database(
        "two.db",
        "CREATE TABLE a (price, code PRIMARY KEY); INSERT INTO a VALUES (1.5, 'z'), (2.5, 'y');"
        "CREATE TABLE b (price); INSERT INTO b VALUES (9.5), (1.5), (3.5)",
    )
    assert "two.db#a" in project.refusal("predict", "run", "two.db")
    assert "no table" in project.refusal("predict", "run", "two.db#c")
    assert predicted(project, "code", "two.db#a") == ["y", "z"]
    assert predicted(project, "rowid", "two.db#b") == ["1", "2", "3"]
    assert predicted(project, "price", "two.db#b", "--keep", "price") == ["9.5", "1.5", "3.5"]
    refusal = project.refusal("predict", "run", URL)
    assert "\\copy" in refusal and "ter/2" not in refusal


def test_a_query_that_computes_and_filters_is_not_guessed_at(project):
    train(project, "SELECT id, price * 100 AS price, label FROM t WHERE label IS NOT NULL")
    assert "--set source.query=" in project.refusal("predict", "run", "old.db")


def test_booleans_may_be_spelled_as_postgresql_exports_them(project):
    project.write("old.csv", "gift,label\n" + "true,false\nfalse,true\n" * 10)
    project.spec({"type": "csv", "path": "old.csv"}, train={"target": "label", "model": "linear", "epochs": 1})
    project.pipe("run", "--output", "run")
    project.write("short.csv", "gift,label\nt,f\nf,f\n")
    project.write("long.csv", "gift,label\ntrue,false\nfalse,false\n")
    for command in ("predict", "evaluate"):
        assert project.pipe(command, "run", "short.csv").stdout == project.pipe(command, "run", "long.csv").stdout


@pytest.mark.parametrize(
    ("args", "status"),
    [([URL], 1), (["pipe.yaml", URL], 2), (["--set", f"source.url:{URL}"], 2), (["--set", URL.replace("=", "")], 2)],
)
def test_a_password_in_the_wrong_place_is_not_echoed(project, args, status):
    project.spec(numbers(2))
    output = project.pipe("count", *args, status=status).output
    assert "hun" not in output and "ter/2" not in output
