"""A language model's first pass, from JSON Lines to shuffled batches of packed tokens, against Hugging Face datasets.

    python -m venv /tmp/hf && /tmp/hf/bin/pip install datasets transformers jinja2
    python benchmarks/beside_datasets.py /tmp/hf/bin/python [texts] [chats] [dialogues] [--pairs FILE.jsonl]

A chat is one question with its answer, and a dialogue is one to three of those.

The other side has an environment of its own, since transformers holds tokenizers below 1.0. Each pass is a new process
with an empty cache. The clock starts after the imports, and covers loading the tokenizer, which is on the disk.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import in_turns, print_table, scratch_folder

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
LENGTH = 1024  # in tokens
BATCH = 8  # in rows


def with_pipe(kind, file):
    """Gives the work, which counts the tokens. For chats it also finds the loss mask, and keeps each one whole."""
    import pipeline_cli

    step = {"tokenize" if kind == "texts" else "chat": {"tokenizer": f"hf://{TOKENIZER}"}}
    pack = {"pack": {"length": LENGTH, "mode": "concat" if kind == "texts" else "best_fit"}}
    spec = {"source": {"type": "jsonl", "path": file}, "transforms": [step, pack, "shuffle", {"batch": BATCH}]}
    load = pipeline_cli.load
    return lambda: sum(int((batch["segments"] > 0).sum()) for batch in load(spec).loader("train"))


def with_datasets(kind, file, processes):
    """As the guide to causal language modelling has it: a batched `map` to tokenise, and another to join and cut."""
    import datasets
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()

    def work():
        tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)

        def tokenize(batch):
            if kind != "texts":
                return {"input_ids": tokenizer.apply_chat_template(batch["messages"], return_dict=False)}
            return tokenizer([text + tokenizer.eos_token for text in batch["text"]], return_attention_mask=False)

        def group(batch):
            ids = list(itertools.chain.from_iterable(batch["input_ids"]))
            return {"input_ids": [ids[start : start + LENGTH] for start in range(0, len(ids) - LENGTH + 1, LENGTH)]}

        data = datasets.load_dataset("json", data_files=file, split="train")
        data = data.map(tokenize, batched=True, remove_columns=data.column_names, num_proc=processes)
        data = data.map(group, batched=True, num_proc=processes).shuffle(seed=0).with_format("numpy")
        return sum(batch["input_ids"].size for batch in data.iter(BATCH))

    return work


def one_pass(side, kind, file):
    work = with_pipe(kind, file) if side == "pipe" else with_datasets(kind, file, int(side) or None)
    start = time.perf_counter()
    tokens = work()
    print(json.dumps([time.perf_counter() - start, tokens]))


def pairs_of(file):
    """Questions and answers: those of a file, or else runs of words from the manual."""
    if file:
        return [(it["question"], it["answer"]) for it in map(json.loads, file.read_bytes().splitlines())]
    pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
    words = " ".join(page.read_text(encoding="utf-8") for page in pages).split()
    draws = random.Random(0)
    starts = [draws.randrange(len(words) - 200) for _ in range(2000)]
    return [(" ".join(words[at : at + 40]), " ".join(words[at + 40 : at + draws.randint(60, 160)])) for at in starts]


def write_records(file, kind, pairs, count):
    with file.open("w") as lines:
        # The number makes each text differ from all others.
        for number, (question, answer) in zip(range(count), itertools.cycle(pairs)):
            turns = [{"role": "user", "content": f"{number} {question}"}, {"role": "assistant", "content": answer}]
            if kind == "dialogues":
                turns *= 1 + number % 3
            record = {"text": f"{number} {question}\n{answer}"} if kind == "texts" else {"messages": turns}
            lines.write(json.dumps(record) + "\n")


def compare(python, kind, file, records, rounds):
    counts = []

    def timer(interpreter, side):
        def timed():
            with tempfile.TemporaryDirectory() as cache:
                variables = {"PIPE_CACHE_DIR": cache, "HF_DATASETS_CACHE": cache, "HF_HUB_OFFLINE": "1"}
                command = [interpreter, __file__, "--one-pass", side, kind, file]
                seconds, tokens = json.loads(subprocess.check_output(command, env=os.environ | variables))
            counts.append(tokens)
            return seconds

        return timed

    cores = len(os.sched_getaffinity(0))
    timers = {
        "datasets": timer(python, "0"),
        f"datasets, `num_proc={cores}`": timer(python, str(cores)),
        "pipe": timer(sys.executable, "pipe"),
    }
    times = in_turns(timers, rounds)
    # The guide's way drops the end of each thousand texts.
    assert min(counts) > 0.98 * max(counts), counts
    fastest = min(list(times)[:-1], key=lambda name: sum(times[name]))
    print_table(f"First pass over {records:,} {kind}, {max(counts):,} tokens", records, times, fastest)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="the interpreter that has datasets and transformers")
    parser.add_argument("kinds", nargs="*", default=["texts", "chats", "dialogues"])
    parser.add_argument("--pairs", type=Path, help="JSON Lines with `question` and `answer`, such as GSM8K")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    # The passes are offline, so that the network is not timed.
    fetch = f"from transformers import AutoTokenizer; AutoTokenizer.from_pretrained({TOKENIZER!r})"
    subprocess.run([options.python, "-c", fetch], check=True)
    with scratch_folder() as folder:
        for kind in options.kinds:
            file = folder / f"{kind}.jsonl"
            write_records(file, kind, pairs_of(options.pairs), 10)
            with_pipe(kind, str(file))()
            write_records(file, kind, pairs_of(options.pairs), options.records)
            compare(options.python, kind, file, options.records, options.rounds)


if __name__ == "__main__":
    one_pass(*sys.argv[2:]) if sys.argv[1:2] == ["--one-pass"] else main()
