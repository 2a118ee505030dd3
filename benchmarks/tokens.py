"""Times packing against the tokenizer alone, and measures what a large corpus needs.

    python benchmarks/tokens.py [TEXTS.jsonl]                 the first and later passes, and the padding of best_fit
    python benchmarks/tokens.py [TEXTS.jsonl] --tokens 1e9    memory, and `pipe count` on a filled store

A text is all the values of one line. Without a file, the texts are made from the sample reviews. The tokenizer is
fetched from the Hugging Face hub. A billion tokens need some 10 GB in the temporary folder.
"""

import argparse
import csv
import itertools
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import psutil
from huggingface_hub import hf_hub_download
from timing import count, empty_store, in_turns, scratch_folder, seconds, speedup, spread, write_spec
from tokenizers import Tokenizer

import pipeline_cli

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZE = {"tokenize": {"tokenizer": f"hf://{MODEL}"}}
TIMED_TOKENS = 23_000_000  # about a second's work for the tokenizer alone
ROW = 1024  # tokens
TEXTS_AT_ONCE = 1000  # that the tokenizer alone is given
SAMPLING_SECONDS = 0.01  # between looks at a process's memory
ONE_PASS = "import sys, pipeline_cli; sum(1 for _ in pipeline_cli.load(sys.argv[1]).loader())"


def sample_texts(path: Path | None) -> list[str]:
    if path:
        return ["\n".join(map(str, json.loads(line).values())) for line in path.read_bytes().splitlines()]
    with (Path(__file__).parents[1] / "sample_data/reviews/reviews.csv").open(encoding="utf-8") as file:
        reviews, draws = [row["text"] for row in csv.DictReader(file)], random.Random(0)
    return [" ".join(draws.choices(reviews, k=draws.randint(4, 28))) for _ in range(1300)]


def write_copies(path: Path, texts: list[str], copies: int) -> None:
    """Each copy begins with its number, so no two texts are the same."""
    escaped = [json.dumps(text)[1:] for text in texts]
    with path.open("w") as file:
        for copy in range(copies):
            file.writelines(f'{{"text": "{copy} {text}}}\n' for text in escaped)


def spec_of(data: Path, mode: str, *, is_shuffled_first: bool = False) -> Path:
    steps = [{"pack": {"length": ROW, "mode": mode}}, "shuffle"]
    steps = steps[::-1] if is_shuffled_first else steps
    return write_spec(data.with_name(f"{mode}.yaml"), "jsonl", data, TOKENIZE, *steps, {"batch": 8})


def speeds(data: Path, tokenizer: Tokenizer, rounds: int) -> None:
    texts, spec, loaders = [json.loads(line)["text"] for line in data.open()], spec_of(data, "concat"), []

    def alone() -> None:
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            tokenizer.encode_batch(texts[start : start + TEXTS_AT_ONCE])

    def first_pass() -> float:
        empty_store()
        return seconds(lambda: loaders.append(pipeline_cli.load(spec).loader()) or count(loaders[-1]))

    timers = {"alone": lambda: seconds(alone), "first": first_pass, "later": lambda: seconds(count, loaders.pop())}
    times = in_turns(timers, rounds)
    print("| Read, tokenise, pack and shuffle | As times the tokenizer alone |\n|---|--:|")
    for name, key in (("First pass", "first"), ("Later passes", "later")):
        print(f"| {name} | {speedup(times['alone'], times[key])} |")


def measured(*arguments: object) -> tuple[float, int]:
    """A Python process's seconds, and the most megabytes that it held besides mapped files."""
    start, most = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        memory = process.memory_info()
        most = max(most, memory.rss - memory.shared)
        time.sleep(SAMPLING_SECONDS)
    if process.returncode:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, most // 10**6


def scale(data: Path, rounds: int) -> None:
    """The second mode finds the tokens in the store, and only arranges them."""
    print("| Mode | Work | Seconds | MB beside mapped files |\n|---|---|--:|--:|")
    for mode in ("concat", "best_fit"):
        spec = spec_of(data, mode, is_shuffled_first=mode == "best_fit")
        counting = ("-m", "pipeline_cli", "count", spec)
        works = {"First count": [counting], "Later counts": [counting] * rounds, "A pass": [("-c", ONE_PASS, spec)]}
        for name, calls in works.items():
            times, sizes = zip(*itertools.starmap(measured, calls), strict=True)
            print(f"| {mode} | {name} | {spread(times)} | {max(sizes)} |", flush=True)
        print(pipeline_cli.load(spec).count(), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("texts", nargs="?", type=Path)
    parser.add_argument("--tokens", type=float)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    texts = sample_texts(options.texts)
    copies = -(-int(options.tokens or TIMED_TOKENS) // sum(map(len, tokenizer.encode_batch(texts))))
    with scratch_folder() as folder:
        write_copies(data := folder / "texts.jsonl", texts, copies)
        if options.tokens:
            scale(data, options.rounds)
            return
        speeds(data, tokenizer, options.rounds)
        write_copies(data, texts, 1)
        padding = pipeline_cli.load(spec_of(data, "best_fit")).count().padding
        print(f"\nbest_fit pads {padding:.2%} of the rows of {ROW:,} that {len(texts):,} texts fill.")


if __name__ == "__main__":
    main()
