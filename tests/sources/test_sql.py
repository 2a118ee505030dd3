import contextlib
import datetime
import itertools
import os
import random
import sqlite3
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pytest
from adbc_driver_postgresql import dbapi
from harness import HOLD_OUT, read_csv
from postgres import PASSWORD, USER, running_server

import pipeline_cli
from pipeline_cli.io.store.store import Store
from pipeline_cli.sources.sql import arrow_rows, sqlite

SQLITE = "sqlite:///shop.db"


@pytest.fixture(scope="module")
def socket_folder():
    with running_server() as folder:
        yield folder


@pytest.fixture
def postgresql(socket_folder, monkeypatch):
    """Its URL, with no table left from another test."""
    monkeypatch.delenv("PGPASSWORD", raising=False)
    url = f"postgresql://{USER}:{quote(PASSWORD, safe='')}@/postgres?host={socket_folder}"
    execute(url, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    return url


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, project):
    execute(SQLITE, "PRAGMA user_version = 1")
    return SQLITE if request.param == "sqlite" else request.getfixturevalue("postgresql")


def execute(url, *statements):
    """Gives the rows of the last."""
    opened = sqlite3.connect("shop.db", isolation_level=None) if url == SQLITE else dbapi.connect(url, autocommit=True)
    with contextlib.closing(opened), contextlib.closing(opened.cursor()) as cursor:
        for statement in statements:
            cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def sql(url, query="SELECT * FROM t", **options):
    return {"type": "sql", "url": url, "query": query, **options}


def records(pipeline, split="train"):
    return [{name: np.asarray(value, object).tolist() for name, value in it.items()} for it in pipeline.loader(split)]


def seconds(text):
    return int(datetime.datetime.fromisoformat(text).timestamp())


def sales(url, count=60):
    values = (f"({n}, '2024-01-{n % 28 + 1:02}', {n % 7}.5, '{'ab'[n % 7 > 3]}')" for n in range(count))
    execute(
        url, "CREATE TABLE t (id int, day date, price real, label text)", f"INSERT INTO t VALUES {','.join(values)}"
    )


def test_the_order_of_the_rows_changes_nothing(project, url, monkeypatch):
    monkeypatch.setattr(arrow_rows, "_BLOCK_BYTES", 2000)
    monkeypatch.setattr(sqlite, "_BLOCK_BYTES", 500)
    long, odd = "x" * 70, "9e999" if url == SQLITE else "'NaN'"
    texts = ["NULL", "''", "'a'", "'A'", "'abcdefgh1'", "'abcdefgh0'", f"'{long}1'", f"'{long}2'"]
    rows = [f"({', '.join(row)})" for row in itertools.product(["NULL", "-3", "2"], texts, ["NULL", "-1.5", "0", odd])]
    kind = "text COLLATE NOCASE" if url == SQLITE else "text"
    execute(url, f"CREATE TABLE t (n int, word {kind}, x double precision)")
    seen = []
    for seed in range(3):
        shuffled = random.Random(seed).sample(rows * 2, len(rows) * 2)
        execute(url, "DELETE FROM t", f"INSERT INTO t VALUES {', '.join(shuffled)}")
        pipeline = project.load(sql(url), "shuffle", split=HOLD_OUT)
        state = pipeline.loader("train").state_dict()
        seen.append(repr([records(pipeline), records(pipeline, "validation"), state]))
    assert len(set(seen)) == 1
    got = records(project.load(sql(url, "SELECT word, x FROM t WHERE n = 2 AND length(word) < 20 AND x <= 0")))
    words = [b"", b"A", b"a", b"abcdefgh0", b"abcdefgh1"]
    assert [(it["word"], it["x"]) for it in got] == sorted(itertools.product(words * 2, [-1.5, 0]))


def test_rows_from_many_batches_are_sorted_whole(project):
    rng = np.random.default_rng(0)
    rows = [(int(rng.integers(-3, 3)), "é" * int(rng.integers(9)), float(rng.normal())) for _ in range(500)]
    given = pa.table(list(map(list, zip(*rows, strict=True))), names=["n", "word", "x"])
    table = arrow_rows.table_of_batches(given.to_batches(37), "rows", (), Store.from_environment())
    assert [tuple(table.value(name, at) for name in table.fields) for at in range(500)] == sorted(rows)
    assert [rows[line - 1] for line in table.origins.lines] == sorted(rows)


def test_each_load_asks_again(project, url):
    sales(url, 3)
    source = sql(url, "SELECT id, ';--' AS mark FROM t; -- all of them\n")
    before = project.load(source, {"cache": "disk"})
    assert len(records(before)) == 3
    execute(url, "UPDATE t SET id = id + 10")
    assert project.columns(source, {"cache": "disk"}) == {"id": [10, 11, 12], "mark": [";--"] * 3}
    assert [it["id"] for it in records(before)] == [0, 1, 2]


def test_postgresqls_types_arrive_right(project, postgresql):
    execute(postgresql, "CREATE TYPE mood AS ENUM ('calm')")
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    cases = {
        "9007199254740993::int8": ("int64", 9007199254740993),
        "0.1::float8": ("float64", 0.1),
        "true": ("bool", True),
        "12345678.91::numeric(12, 2)": ("float64", 12345678.91),
        "9007199254740993::numeric": ("int64", 9007199254740993),
        "123456789012345678901234::numeric": ("string", b"123456789012345678901234"),
        "'-Infinity'::numeric": ("float64", -np.inf),
        "1.25::money": ("float64", 1.25),
        "date '1969-12-31'": ("int64", -86400),
        "timestamp '2024-03-01 12:00:00.7'": ("int64", seconds("2024-03-01 12:00Z")),
        "timestamptz '2024-03-01 12:00+02'": ("int64", seconds("2024-03-01 10:00Z")),
        "time '08:30'": ("string", b"08:30:00"),
        "interval '1 day 1.5 s'": ("float64", 86401.5),
        "'10.0.0.1'::inet": ("string", b"10.0.0.1"),
        "'10.0.0.1/8'::inet": ("string", b"10.0.0.1/8"),
        f"'{uuid}'::uuid": ("string", uuid.encode()),
        """'{"a": ["é"]}'::jsonb""": ("string", '{"a": ["é"]}'.encode()),
        "'\\x00ff00'::bytea": ("string", b"\0\xff\0"),
        "'a'::char(3)": ("string", b"a"),
        "'calm'::mood": ("string", b"calm"),
        "'10.0.0.0/8'::cidr": ("string", b"10.0.0.0/8"),
        "ARRAY[1, 2]": ("int32", [1, 2]),
        "'{}'::int[]": ("int32", []),
        "NULL::text[]": ("string", []),
        "ARRAY[0.1]::numeric[]": ("float64", [0.1]),
        "ARRAY['a', 'b']": ("string", [b"a", b"b"]),
        "ARRAY[date '2024-01-31']": ("string", [b"2024-01-31"]),
    }
    columns = ", ".join(f"{value} AS v{number}" for number, value in enumerate(cases))
    pipeline = project.load(sql(postgresql, f"SELECT {columns} FROM generate_series(1, 2)"))
    fields, (first, second) = pipeline._planner.table.fields, records(pipeline)
    assert first == second
    assert dict(zip(cases, ((fields[name].dtype, first[name]) for name in fields), strict=True)) == cases


def test_postgresqls_nulls_are_missing_values(project, postgresql):
    full = "(1, 16777217, 1.5, false, 'a', date '2024-01-01', ARRAY[1])"
    query = f"SELECT * FROM (VALUES {full}, (2{', NULL' * 6})) AS t(id, n, d, flag, word, day, list)"
    nan, day = np.nan, seconds("2024-01-01 00:00Z")
    expected = [[1, 16777217, 1.5, b"false", b"a", day, [1]], [2, nan, nan, b"", b"", nan, []]]
    np.testing.assert_equal([list(it.values()) for it in records(project.load(sql(postgresql, query)))], expected)


def test_declared_dates_have_a_zone_and_a_default(project, url):
    execute(url, "CREATE TABLE t (at timestamp)", "INSERT INTO t VALUES ('2024-07-01 09:00:00'), (NULL)")
    columns = {"at": {"dtype": "date", "timezone": "Europe/Paris", "default": "2024-01-01 00:00:00"}}
    got = project.columns(sql(url, columns=columns), {"map": {"fields": {"hour": "hour(at)"}}})
    assert got == {"at": [seconds("2024-01-01 00:00+01:00"), seconds("2024-07-01 09:00+02:00")], "hour": [0, 9]}


@pytest.mark.parametrize("value", ["ARRAY[[1, 2], [3, 4]]", "date 'infinity'", "timestamp '-infinity'"])
def test_what_no_field_holds_is_refused_by_name(project, postgresql, value):
    assert "the column 'odd' holds" in project.fault(sql(postgresql, f"SELECT 1 AS id, {value} AS odd")).message


def test_a_sqlite_column_is_typed_from_all_its_values(project, monkeypatch):
    monkeypatch.setattr(sqlite, "_BLOCK_BYTES", 1)
    rows = [*(f"({n}, {n}, {n}, NULL)" for n in range(70)), "(70, 0.1, 'n/a', x'00ff')"]
    execute(SQLITE, "CREATE TABLE t (id, x, mixed, content)", f"INSERT INTO t VALUES {', '.join(rows)}")
    got = records(project.load(sql(SQLITE)))
    assert got[1] == {"id": 1, "x": 1.0, "mixed": b"1", "content": b""}
    assert got[-1] == {"id": 70, "x": 0.1, "mixed": b"n/a", "content": b"\0\xff"}
    assert project.codes() == ["mixed-column"]
    declared = sql(SQLITE, columns={"mixed": "int64"})
    fault = project.fault(declared)
    assert (fault.message, fault.line) == ("'n/a' in 'mixed' is not int64", 71)
    assert project.columns(declared | {"query": "SELECT mixed FROM t"}, on_error="skip") == {"mixed": list(range(70))}


def test_it_only_reads(project, url):
    sales(url, 3)
    queries = [
        "DELETE FROM t RETURNING *",
        "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
        "WITH one AS (SELECT 1) DELETE FROM t",
        "SELECT * FROM t; DELETE FROM t",
        "COMMIT; DROP TABLE t",
        "SELECT * INTO copied FROM t",
        "ATTACH 'other.db' AS other",
        "VACUUM INTO 'other.db'",
        "PRAGMA user_version = 7",
        "SELECT wipe()",
    ]
    if url != SQLITE:
        execute(url, "CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'DELETE FROM t RETURNING 1'")
    before = Path("shop.db").read_bytes()
    assert {project.fault(sql(url, query)).code for query in queries} == {"query-failed"}
    assert execute(url, "SELECT count(*) FROM t") == [(3,)] and Path("shop.db").read_bytes() == before
    assert sorted(os.listdir()) == ["pipe.yaml", "shop.db"]


def test_a_wrong_query_is_shown_at_its_line(project, url):
    sales(url, 3)
    causes = {
        "SELECT prize FROM t": "prize",
        "SELECT id, price AS id FROM t": "two columns are named 'id'",
        "SELECT * FROM t WHERE id < 0": "no rows",
    }
    if url != SQLITE:
        causes["SELECT 1 / (9000 - n) FROM generate_series(1, 9000) AS n"] = "the query failed: division by zero"
    for query, cause in causes.items():
        fault = project.fault(sql(url, query))
        assert cause in fault.message and fault.file.endswith("pipe.yaml") and "given" not in fault.message
    assert "no column 'dya'" in project.fault(sql(url, columns={"dya": "date"})).message


def test_a_sqlite_file_lies_beside_the_spec_and_is_never_made(project, monkeypatch):
    assert project.fault(sql(SQLITE)).code == "no-files" and not Path("shop.db").exists()
    assert project.codes("--no-data") == ["not-checked"]
    project.write("shop.db", "id,price\n" * 100)
    assert "not a database" in project.fault(sql(SQLITE)).message
    os.remove("shop.db")
    sales(SQLITE, 3)
    monkeypatch.chdir(project.root.parent)
    assert project.load(sql(SQLITE)).count().records == 3


@pytest.mark.parametrize(
    "written",
    [
        "postgresql://pipe:{password}@/postgres?host={folder}",
        "postgresql+psycopg2://pipe@/postgres?password={password}&host={folder}",
        "postgres://pipe:${{SECRET}}@/postgres?host={folder}",
        "${{UNSET:-postgresql://pipe@/postgres?host={folder}&password={password}}}",
        "${{DATABASE_URL}}",
    ],
)
def test_no_password_is_saved_or_shown(project, postgresql, socket_folder, monkeypatch, written):
    sales(postgresql, 3)
    monkeypatch.setenv("SECRET", PASSWORD)
    monkeypatch.setenv("DATABASE_URL", postgresql)
    source = sql(written.format(password=PASSWORD, folder=socket_folder))
    spec = project.spec({"type": "concat", "sources": [source]}, {"cache": "disk"})
    spec.write_text(spec.read_text().replace("$${", "${"))
    said = [project.pipe(*words.split()).output for words in ("run", "lock", "explain --resolved", "cache", "audit")]
    saved = project.write("saved.yaml", project.pipe("explain", "--resolved").stdout)
    said.append(project.refusal("count", "--set", "source.sources.0.query=SELECT nothing"))
    spec.write_text(spec.read_text().replace("/postgres?", "/absent?"))
    monkeypatch.setenv("DATABASE_URL", postgresql.replace("?", "?unknown&"))
    said.append(project.refusal("count"))
    assert "cannot connect to PostgreSQL" in said[-1]
    spec.unlink()
    said += [file.read_bytes().decode("latin-1") for file in project.root.parent.rglob("*") if file.is_file()]
    assert not [text for text in said if "ter2" in text or "s3cr" in text or "hun@" in text]
    monkeypatch.setenv("DATABASE_URL", postgresql)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert pipeline_cli.load(saved).count().records == 3


@pytest.mark.parametrize("written", ["mysql://me:s3?c@r/et@db/shop", "host=db password=s3cr/et", "postgres:/me:x"])
def test_another_kind_of_url_is_refused_unshown(project, written):
    project.spec(sql(written))
    said = project.refusal("validate", "--no-data")
    assert "not the URL of a SQLite file" in said and "s3" not in said and "r/et" not in said


def test_a_run_on_a_server_predicts_and_knows_when_its_rows_change(project, postgresql):
    sales(postgresql)
    weekday = {"map": {"fields": {"weekday": "weekday(day)"}}}
    train = {"target": "label", "features": ["price", "weekday"], "model": "linear", "epochs": 1}
    project.spec(sql(postgresql), weekday, split=HOLD_OUT, train=train)
    project.pipe("run", "--output", "run")
    assert not [file for file in Path("run").rglob("*") if file.is_file() and b"s3cr" in file.read_bytes()]
    assert not Path("run").stat().st_mode & 0o077
    project.pipe("predict", "run", project.write("new.csv", "day,price\n2024-02-01,1.5\n"), "--output", "out.csv")
    assert read_csv("out.csv")[0]["prediction"] in ("a", "b")
    assert "PGPASSWORD" in project.refusal("evaluate", "run")
    project.pipe("evaluate", "run", "--set", f"source.url={postgresql}")
    execute(postgresql, "UPDATE t SET price = 9 WHERE id = 3")
    assert "other records" in project.refusal("run", "--resume", "--output", "run", "--set", "train.epochs=2")


def test_init_takes_the_table_with_the_target_and_its_run_predicts(project):
    sales(SQLITE)
    execute(SQLITE, 'ALTER TABLE t RENAME TO "order"', "CREATE TABLE log AS SELECT a.id FROM 'order' a, 'order' b")
    assert "Did you mean 'label'" in project.refusal("init", "shop.db", "--target", "lable")
    project.pipe("init", "shop.db", "--output", "specs/largest.yaml")
    assert "url: 'sqlite:///../shop.db'" in Path("specs/largest.yaml").read_text()
    assert pipeline_cli.load("specs/largest.yaml").count("validation").records == 360
    project.pipe("init", "shop.db", "--target", "label")
    assert "day: date" in Path("pipe.yaml").read_text()
    os.chmod("shop.db", 0o600)
    project.pipe("run", "--output", "run", "--set", "train.epochs=1")
    assert not Path("run").stat().st_mode & 0o077
    execute(SQLITE, 'DELETE FROM "order" WHERE id > 1', 'ALTER TABLE "order" DROP COLUMN label')
    project.write("new.csv", "id,day,price\n0,2024-01-01,0.5\n1,2024-01-02,1.5\n")
    for name in ("shop.db", "new.csv"):
        project.pipe("predict", "run", name, "--output", f"{name}.out.csv", "--keep", "id")
    by_query, by_file = (
        [list(row.values())[-3:] for row in read_csv(f"{it}.out.csv")] for it in ("shop.db", "new.csv")
    )
    assert by_query == by_file and len(by_file) == 2


def test_a_lock_goes_by_the_rows_and_not_by_the_file(project):
    sales(SQLITE)
    project.spec(sql(SQLITE), split=HOLD_OUT)
    project.pipe("lock")
    execute(SQLITE, "CREATE TABLE other (x)")
    os.rename("shop.db", "moved.db")
    project.spec(sql("sqlite:///moved.db"), split=HOLD_OUT)
    project.pipe("validate", "--locked")
    os.rename("moved.db", "shop.db")
    execute(SQLITE, "UPDATE t SET price = 9 WHERE id = 3")
    project.spec(sql(SQLITE), split=HOLD_OUT)
    project.refusal("validate", "--locked")
