"""One record at a time from Python: a row against scikit-learn, and a photo against its network's own call.

It needs the `benchmarks` and `pretrained` extras, and downloads a ResNet-18 once.
"""

import argparse
import gc
import io
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image
from timing import in_turns, scratch_folder, seconds, speedup

import pipeline_cli

PENGUINS = Path(__file__).parents[1] / "sample_data/penguins/penguins.csv"
NETWORK = "hf://timm/resnet18.a1_in1k"
ROWS = 100  # in each round
PHOTOS = 8  # in each round
REQUESTS = 64  # that a server answers at once
CALLS = 100_000  # over which memory should stay flat


def compare(title: str, entrants: dict[str, tuple[Callable[[Any], object], Sequence[Any]]]) -> None:
    """Each entrant is a function, and what it is called with in one round. The first is the baseline."""

    def timer(call: Callable[[Any], object], inputs: Sequence[Any]) -> Callable[[], float]:
        list(map(call, inputs))
        return lambda: seconds(lambda: list(map(call, inputs))) / len(inputs)

    times = in_turns({name: timer(*entrant) for name, entrant in entrants.items()})
    print(f"\n| {title} | ms a call | ratio |\n|---|--:|--:|")
    for name, rounds in times.items():
        print(f"| {name} | {statistics.median(rounds) * 1000:.2f} | {speedup(next(iter(times.values())), rounds)} |")


def first_features(run: Any, record: dict[str, Any]) -> Any:
    """What the run's model is given for the record."""
    model, seen = run._predictor.model, []
    predict, model.predict = model.predict, lambda features: seen.append(features) or predict(features)
    run.predict(record)
    del model.predict
    return seen[0]


def trained_on_penguins(folder: Path) -> tuple[Any, pd.DataFrame]:
    spec = {"source": {"type": "csv", "path": str(PENGUINS)}, "train": {"target": "species", "epochs": 1}}
    return pipeline_cli.load(spec).train(output=folder / "rows"), pd.read_csv(PENGUINS)


def rows(folder: Path) -> None:
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    run, frame = trained_on_penguins(folder)
    target = frame.pop("species").factorize()[0]
    encode = make_column_transformer((OneHotEncoder(), ["island", "sex"]), remainder="passthrough")
    peer = make_pipeline(encode, HistGradientBoostingRegressor()).fit(frame, target)
    frames, records = [frame.iloc[[row]] for row in range(ROWS)], frame[:ROWS].to_dict("records")
    predictor = run._predictor
    compare(
        "One row",
        {
            "a scikit-learn pipeline": (peer.predict, frames),
            "`predict`, of a DataFrame": (run.predict, frames),
            "`predict`, of a dict": (run.predict, records),
            "a server's request": (predictor.answer, [[[record]] for record in records]),
            f"{REQUESTS} requests at once": (predictor.answer, [[[record] for record in records[:REQUESTS]]] * ROWS),
            "the model alone": (predictor.model.predict, [first_features(run, records[0])] * ROWS),
        },
    )


def photo(folder: Path) -> None:
    files = [folder / f"photos/{number % 2}/{number}.jpg" for number in range(PHOTOS)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        coarse = np.random.default_rng(number).integers(0, 256, (75, 100, 3), np.uint8)
        Image.fromarray(coarse).resize((500, 375), Image.Resampling.BICUBIC).save(file, quality=90)
    spec = {
        "source": {"type": "image_folder", "path": str(folder / "photos")},
        "transforms": ["decode", {"resize": {"size": 235, "fit": "crop", "method": "bicubic"}}, {"center_crop": 224}],
        "train": {"target": "label", "epochs": 1, "model": {"type": "pretrained", "name": NETWORK}},
    }
    run, contents = pipeline_cli.load(spec).train(output=folder / "photo"), [file.read_bytes() for file in files]
    arrays = [np.asarray(Image.open(io.BytesIO(content))) for content in contents]
    compare(
        "One photo",
        {
            "the network's own call": (
                run._predictor.model.predict,
                [first_features(run, {"path": files[0]})] * PHOTOS,
            ),
            "`predict`, of a path": (run.predict, files),
            "`predict`, of bytes": (run.predict, [{"path": content} for content in contents]),
            "`predict`, of an array": (run.predict, [{"path": array} for array in arrays]),
        },
    )


def memory(folder: Path) -> None:
    run, frame = trained_on_penguins(folder)
    records = frame.to_dict("records")
    print("\n| Calls | MB resident |\n|--:|--:|")
    for call in range(1, CALLS + 1):
        run.predict(records[call % len(records)] | {"island": f"island {call}"})
        if call % (CALLS // 5) == 0 or call == len(records):
            gc.collect()
            print(f"| {call:,} | {psutil.Process().memory_info().rss / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (rows, photo, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=tables, action="append", help="By default, all.")
    for name in parser.parse_args().table or tables:
        with scratch_folder() as scratch:
            tables[name](scratch)
