"""`pipe view` on a million rows and on a million photos: the first page after the plan, far pages, and memory."""

import html
import http.client
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
from data import write_photos, write_table
from timing import scratch_folder, seconds, spread, write_spec

RECORDS, ROUNDS = 1_000_000, 5


def wait_for(address: str, path: str, lacking: str = "data-waiting") -> str:
    connection = http.client.HTTPConnection(address)
    while True:
        connection.request("GET", path)
        if lacking not in (page := connection.getresponse().read().decode()):
            assert "diagnostic error" not in page, page
            return page
        time.sleep(0.02)


def measure(title: str, spec: Path, search: str) -> None:
    command = [sys.executable, "-m", "pipeline_cli", "view", str(spec), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().split("//")[-1].strip()
            # The page of the spec waits for its checks and plans, and for no record.
            planned = seconds(wait_for, address, "/spec")
            first = seconds(wait_for, address, "/")
            wait_for(address, "/", "data-busy")
            near, far = zip(
                *(
                    [seconds(wait_for, address, f"/?from={start + 100 * n}") for start in (100, 790_000)]
                    for n in range(ROUNDS)
                ),
                strict=True,
            )
            found = seconds(wait_for, address, f"/?where={search}")
            link = html.unescape(re.findall(r'"(/record[^"]*)"', wait_for(address, "/"))[0])
            followed = seconds(wait_for, address, link)
            memory = psutil.Process(process.pid).memory_info()
        finally:
            process.terminate()
    ratio = spread(late / early for early, late in zip(near, far, strict=True))
    print(
        f"| {title} | {planned:.1f} s | {first:.2f} s | {spread(near)} s | {ratio} | {found:.2f} s | {followed:.2f} s "
        f"| {(memory.rss - memory.shared) / 1e6:.0f} MB |"
    )


if __name__ == "__main__":
    print("| A million | Plan | First page | Another | Far, as times that | A search | One record | Memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    with scratch_folder() as scratch:
        write_table(scratch / "table", RECORDS)
        write_photos(scratch / "photos", 1000)
        photos = sorted((scratch / "photos").glob("*/*"))
        rows = (f"{photos[n % len(photos)]},c{n % 10}\n" for n in range(RECORDS))
        (scratch / "photos.csv").write_text("path,label\n" + "".join(rows))
        split = {"train": 0.8, "validation": 0.2}
        table = ("csv", scratch / "table", "shuffle", {"batch": 256})
        measure("rows", write_spec(scratch / "rows.yaml", *table, split=split, train={"target": "w0"}), "f0>4")
        steps = ({"decode": {"field": "path"}}, {"resize": 224}, "random_flip", "shuffle", {"batch": 64})
        measure("photos", write_spec(scratch / "photos.yaml", "csv", scratch / "photos.csv", *steps), "label=='c3'")
