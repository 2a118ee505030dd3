"""A first pass over a query's rows from PostgreSQL, beside pandas.read_sql, and its memory at two sizes.

It starts a server of its own, as the tests do. The peers are in the extra `benchmarks`.
"""

import argparse
import contextlib
import json
import sys
import time
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import psutil
import sqlalchemy
from timing import ROUNDS, count, empty_store, in_turns, print_table, scratch_folder, seconds

import pipeline_cli

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from postgres import PASSWORD, USER, running_server

# The ids lie in no order, as in a table that has been updated, so pipe must really sort them.
ORDERS = """
SELECT (n * 7919::bigint) % 10000019 AS id, timestamptz '2024-01-01' + n * interval '7 s' AS placed,
       'city ' || n % 300 AS city, (n % 9973 / 7.0)::numeric(10, 2) AS price, sin(n) AS score,
       NULLIF(n % 12, 0) AS quantity, n % 5 = 0 AS returned
FROM generate_series(1, {rows}) AS n
"""
BATCH = 1024


def spec_for(url: str, query: str) -> dict:
    return {"source": {"type": "sql", "url": url, "query": query}, "transforms": [{"batch": BATCH}]}


def speed(url: str, rows: int, rounds: int) -> None:
    engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(f"CREATE TABLE orders AS {ORDERS.format(rows=rows)}"))
    query = "SELECT * FROM orders"

    def first_pass() -> None:
        assert count(pipeline_cli.load(spec_for(url, query)).loader()) == -(-rows // BATCH)

    def with_pipe() -> float:
        empty_store()
        return seconds(first_pass)

    timers = {"pandas.read_sql, on psycopg": lambda: seconds(pd.read_sql, query, engine), "pipe": with_pipe}
    in_turns(timers, 1)
    print_table(f"{rows:,} rows of 7 columns, first pass", rows, in_turns(timers, rounds))


def memory(url: str, rows: int) -> None:
    """The peak of what is resident in a process of its own, other than mapped files."""
    code = "import json, sys, pipeline_cli\nfor _ in pipeline_cli.load(json.loads(sys.argv[1])).loader(): pass"
    print("\n| Rows | Peak memory, MB |\n|--:|--:|")
    for size in (rows, rows * 10):
        spec = json.dumps(spec_for(url, ORDERS.format(rows=size)))
        process, peak = psutil.Popen([sys.executable, "-c", code, spec]), 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                found = process.memory_info()
                peak = max(peak, found.rss - getattr(found, "shared", 0))
            time.sleep(0.01)
        if process.returncode:
            sys.exit("the pass failed")
        print(f"| {size:,} | {peak / 1e6:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    with scratch_folder(), running_server() as folder:
        url = f"postgresql://{USER}:{quote(PASSWORD, safe='')}@/postgres?host={folder}"
        if options.only != "memory":
            speed(url, options.rows, options.rounds)
        if options.only != "speed":
            memory(url, options.rows)


if __name__ == "__main__":
    main()
