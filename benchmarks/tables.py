"""Trees from `pipe init`, unedited: their test error and time beside CatBoost's, and a large table beside LightGBM.

Each entrant is a process that reads the files, fits a model and scores it. This needs the `benchmarks` extra.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from timing import empty_store, scratch_folder

PIPE = [sys.executable, "-m", "pipeline_cli"]
SPLITS = ("train", "validation", "test")
# Takes the library, the folder, the target and whether that is a class, and prints the test error.
RIVAL = """
import sys
import numpy as np, pandas as pd

library, folder, target, is_class = *sys.argv[1:4], sys.argv[4] == "True"
tables = [pd.read_csv(f"{folder}/{split}.csv") for split in ("train", "validation", "test")]
texts = [name for name in tables[0] if name != target and not pd.api.types.is_numeric_dtype(tables[0][name])]
classes = pd.Index(sorted(tables[0][target].unique())) if is_class else None
answers = [classes.get_indexer(it.pop(target)) if is_class else it.pop(target).to_numpy() for it in tables]
train, validation, test = zip((it.fillna(dict.fromkeys(texts, "")) if texts else it for it in tables), answers)
if library == "catboost":
    import catboost

    kind = catboost.CatBoostClassifier if is_class else catboost.CatBoostRegressor
    model = kind(cat_features=texts, verbose=0, allow_writing_files=False).fit(*train, eval_set=validation)
else:
    import lightgbm

    model = (lightgbm.LGBMClassifier if is_class else lightgbm.LGBMRegressor)(verbose=-1).fit(*train)
if is_class:
    print(-np.log(model.predict_proba(test[0])[np.arange(len(test[1])), test[1]]).mean())
else:
    print(np.sqrt(np.mean((model.predict(test[0]) - test[1]) ** 2)))
"""


class Result(NamedTuple):
    error: float
    seconds: float
    memory: float


def measured(*command: object) -> tuple[str, float, float]:
    """What it prints, its seconds, and the most memory that it held."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return output, time.perf_counter() - start, usage.ru_maxrss


def ratios(library: str, table: Path, target: str, scratch: Path) -> Result:
    """Of `pipe run`, with an empty store, to the library."""
    spec = scratch / f"{table.name}.yaml"
    measured(*PIPE, "init", table, "--target", target, "--output", spec)
    task = yaml.safe_load(spec.read_text())["train"].get("task")
    is_class = task == "classification" or pd.api.types.is_string_dtype(
        pd.read_csv(table / "train.csv", nrows=9)[target]
    )
    empty_store()
    output, *costs = measured(*PIPE, "run", spec, "--output", scratch / "runs" / table.name, "--format", "json")
    own = Result(json.loads(output)["test"]["loss" if is_class else "rmse"], *costs)
    output, *costs = measured(sys.executable, "-c", RIVAL, library, table, target, is_class)
    theirs = Result(float(output), *costs)
    found = Result(*(mine / other for mine, other in zip(own, theirs, strict=True)))
    print(f"| {table.name} | {found.error:.3f} | {found.seconds:.2f} ({own.seconds:.1f} s) | {found.memory:.2f} |")
    return found


def dealt(frame: pd.DataFrame, folder: Path, shares: tuple[float, float]) -> Path:
    folder.mkdir()
    parts = np.split(np.random.default_rng(0).permutation(len(frame)), (np.array(shares) * len(frame)).astype(int))
    for split, rows in zip(SPLITS, parts, strict=True):
        frame.iloc[rows].to_csv(folder / f"{split}.csv", index=False)
    return folder


def bundled_tables(scratch: Path) -> list[tuple[Path, str]]:
    from sklearn import datasets

    frames = {
        it: getattr(datasets, f"load_{it}")(as_frame=True).frame for it in ("diabetes", "breast_cancer", "digits")
    }
    return [(dealt(frame, scratch / name, (0.6, 0.7)), "target") for name, frame in frames.items()]


def large_table(rows: int, scratch: Path) -> Path:
    """Friedman's function of five of its twenty columns."""
    from sklearn.datasets import make_friedman1

    features, target = make_friedman1(rows, 20, noise=1, random_state=0)
    frame = pd.DataFrame(features).add_prefix("x").assign(target=target).round(4)
    return dealt(frame, scratch / "friedman", (0.8, 0.9))


def main() -> None:
    # Spinning threads would slow the rivals wherever cores are shared.
    os.environ["OMP_WAIT_POLICY"] = "passive"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", metavar="FOLDER:TARGET", help="with train.csv, validation.csv and test.csv"
    )
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the large table, or 0 for none")
    arguments = parser.parse_args()
    heading = "\n| As times {}'s | test error | time | memory |\n|---|--:|--:|--:|"
    with scratch_folder() as scratch:
        named = [(Path(folder), target) for folder, target in (it.rsplit(":", 1) for it in arguments.tables)]
        print(heading.format("CatBoost"))
        found = [ratios("catboost", *table, scratch) for table in named or bundled_tables(scratch)]
        means = " | ".join(f"{statistics.geometric_mean(values):.3f}" for values in zip(*found, strict=True))
        print(f"| geometric mean | {means} |")
        if arguments.rows:
            print(heading.format("LightGBM"))
            ratios("lightgbm", large_table(arguments.rows, scratch), "target", scratch)


if __name__ == "__main__":
    main()
