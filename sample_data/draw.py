"""Draws the synthetic sample data into the folder that holds this script."""

import contextlib
import datetime
import gzip
import io
import json
import sqlite3
import tarfile
from pathlib import Path

import av
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet
import soundfile
import tensorflow as tf
from PIL import Image, ImageDraw

ROOT = Path(__file__).parent
SHAPES = ("circle", "square", "triangle")
random = np.random.default_rng(0)


def made(name: str) -> Path:
    (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
    return ROOT / name


def draw(shape: str, width: int, height: int) -> tuple[Image.Image, Image.Image]:
    """A light shape on a dark ground, and its mask."""
    radius = min(width, height) * random.uniform(0.28, 0.4)
    x, y = (side / 2 + random.uniform(-0.08, 0.08) * side for side in (width, height))
    mask = Image.new("L", (width, height))
    if shape == "circle":
        ImageDraw.Draw(mask).circle((x, y), radius, 1)
    else:
        sides = 4 if shape == "square" else 3
        ImageDraw.Draw(mask).regular_polygon((x, y, radius * 1.15), sides, random.uniform(-12, 12), 1)
    colours = np.array([random.integers(0, 90, 3), random.integers(140, 256, 3)], np.uint8)
    return Image.fromarray(colours[np.asarray(mask)]), mask


def image_sets() -> None:
    for shape in SHAPES:
        for number in range(120):
            draw(shape, *random.integers(40, 56, 2))[0].save(made(f"shapes/{shape}/{number}.png"), optimize=True)
    rows = ["photo,mask,shape"]
    for number in range(24):
        image, mask = draw(SHAPES[number % 3], 64, 48)
        image.save(made(f"scenes/photos/{number}.jpg"))
        mask.save(made(f"scenes/masks/{number}.png"))
        rows.append(f"photos/{number}.jpg,masks/{number}.png,{SHAPES[number % 3]}")
    made("scenes/scenes.csv").write_text("\n".join(rows) + "\n")
    for number in range(12):
        draw(SHAPES[number % 3], 48, 48)[0].save(made(f"named/{number}_{SHAPES[number % 3]}.jpg"))
    for number in range(20):
        image = draw("circle", 48, 48)[0]
        if number % 2:
            ImageDraw.Draw(image).line(random.integers(8, 40, 4).tolist(), "black", 2)
        image.save(made(f"defects/{'positive' if number % 2 else 'negative'}/{number}.png"))


def signals() -> None:
    for number in range(12):
        pitch, cycles = ("low", 2) if number % 2 else ("high", 9)
        wave = np.sin(np.linspace(0, 2 * np.pi * cycles, 64)) * 800 + random.normal(0, 60, 64)
        made(f"signals/{pitch}-{number}.sig").write_text(
            "SIG1 millivolts\n" + "|".join(f"{v:.0f}" for v in wave) + "\n"
        )


def records() -> None:
    labels = np.arange(120, dtype=np.uint8) % 3
    images = np.stack([np.asarray(draw(SHAPES[label], 16, 16)[0].convert("L"))[..., None] for label in labels])
    made("records/images.bin.gz").write_bytes(gzip.compress(b"SHAPES16" + images.tobytes(), mtime=0))
    made("records/labels.bin").write_bytes(labels.tobytes())
    np.savez_compressed(made("records/shapes.npz"), image=images, label=labels)
    with tf.io.TFRecordWriter(str(made("records/shapes.tfrecord"))) as writer:
        for image, label in zip(images, labels, strict=True):
            example = tf.train.Example()
            example.features.feature["png"].bytes_list.value.append(tf.io.encode_png(image).numpy())
            example.features.feature["label"].int64_list.value.append(int(label))
            writer.write(example.SerializeToString(deterministic=True))
    with gzip.GzipFile(made("records/shapes.tar.gz"), "wb", mtime=0) as file, tarfile.open(None, "w", file) as shard:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            for suffix, content in (("png", tf.io.encode_png(image).numpy()), ("cls", b"%d" % label)):
                member = tarfile.TarInfo(f"{number:03}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def visits() -> None:
    ages, rows = random.integers(20, 90, 60), []
    for number in range(240):
        patient, ward = int(random.integers(60)), str(random.choice(["east", "north", "west"]))
        minutes = 10 + ages[patient] * 0.4 + 15 * (ward == "north") + random.normal(0, 3)
        day = datetime.date(2025, 1, 1) + datetime.timedelta(number // 2)
        rows.append(
            {"patient": patient, "day": day, "age": int(ages[patient]), "ward": ward, "minutes": round(minutes, 1)}
        )
    pa.parquet.write_table(pa.Table.from_pylist(rows), made("visits/visits.parquet"))
    made("visits/visits.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
    book = openpyxl.Workbook()
    for cells in [["Visits in 2025"], [], list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(cells)
    book.save(made("visits/visits.xlsx"))
    answer = {"page": 1, "result": {"visits": [row | {"minutes": str(row["minutes"])} for row in rows[:40]]}}
    made("answers/visits.json").write_text(json.dumps(answer, default=str) + "\n")


def board() -> tuple[Image.Image, Image.Image, dict[str, list[int]]]:
    """One to three shapes, each kind in its own tint: the image, its mask, and each shape's box."""
    mask, boxes = Image.new("L", (64, 48)), {}
    kinds = random.permutation(3)[: random.integers(1, 4)].tolist()
    for kind, lane in zip(kinds, random.permutation(3), strict=False):
        alone, place = Image.new("L", mask.size), (11 + 21 * int(lane), int(random.integers(11, 38)))
        sides = (48, 4, 3)[kind]
        ImageDraw.Draw(alone).regular_polygon((*place, random.uniform(7, 10)), sides, random.uniform(-20, 20), 255)
        mask.paste(kind + 1, mask=alone)
        boxes[SHAPES[kind]] = list(alone.getbbox())
    colours = random.integers(20, 110, (4, 3)) + np.eye(4, 3, -1) * 140
    return Image.fromarray(colours.astype(np.uint8)[np.asarray(mask)]), mask, boxes


def boards() -> None:
    rows, coco = [], {"images": [], "annotations": []}
    coco["categories"] = [{"id": number, "name": name} for number, name in enumerate(SHAPES)]
    for number in range(96):
        image, mask, boxes = board()
        image.save(made(f"boards/images/{number}.png"), optimize=True)
        mask.save(made(f"boards/masks/{number}.png"), optimize=True)
        centre = np.argwhere(np.asarray(mask)).mean(0)[::-1].round(1).tolist()
        rows.append({"photo": f"images/{number}.png", "tags": sorted(boxes), "centre": centre})
        coco["images"].append({"id": number, "file_name": f"{number}.png"})
        for name, (left, top, right, bottom) in boxes.items():
            found = {"image_id": number, "category_id": SHAPES.index(name)}
            coco["annotations"].append(found | {"bbox": [left, top, right - left, bottom - top]})
        if number < 6:
            voc_and_yolo(number, boxes)
    made("boards/boards.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    made("boards/coco.json").write_text(json.dumps(coco) + "\n")
    made("boards/train.txt").write_text("".join(f"images/{number}.png\n" for number in range(6)))
    made("boards/data.yaml").write_text(f"train: train.txt\nnames: [{', '.join(SHAPES)}]\n")


def voc_and_yolo(number: int, boxes: dict[str, list[int]]) -> None:
    xml, lines = f"<annotation>\n<filename>{number}.png</filename>\n", ""
    for name, box in boxes.items():
        sides = "".join(f"<{key}>{it}</{key}>" for key, it in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        xml += f"<object><name>{name}</name><bndbox>{sides}</bndbox></object>\n"
        start, end = np.reshape(box, (2, 2)) / (64, 48)
        lines += f"{SHAPES.index(name)} {' '.join(f'{it:.6f}' for it in (*(start + end) / 2, *(end - start)))}\n"
    made(f"boards/annotations/{number}.xml").write_text(xml + "</annotation>\n")
    made(f"boards/labels/{number}.txt").write_text(lines)


def reviews() -> None:
    opinions = {
        "good": ["works well", "feels solid", "came early", "is not bad at all", "was worth the price", "is a joy"],
        "poor": ["broke in a week", "feels cheap", "came late", "is not good at all", "was a waste", "stopped working"],
    }
    things = ["The kettle", "This lamp", "My new chair", "The café's grinder", "Our tent", "That radio"]
    endings = [".", "!", ", I must say.", ", as my sister found.", " after 3 days.", " :-)"]
    lines = ["verdict,price,text"]
    for number in range(240):
        verdict = list(opinions)[number % 2]
        thing, said = random.choice(things), " and ".join(random.choice(opinions[verdict], 2, False))
        text = f"{thing} {said}{random.choice(endings)}"
        lines.append(f'{verdict},{random.integers(5, 90)},"{text}"')
        if number < 24:
            made(f"notes/{verdict}/{number}.txt").write_text(text + "\n", encoding="utf-8")
    made("reviews/reviews.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")


def whistles() -> None:
    for number in range(60):
        name, slope = [("rising", 1), ("level", 0), ("falling", -1)][number % 3]
        times = np.arange(random.integers(2000, 3200)) / 8000
        pitch = random.uniform(1500, 2200) + slope * random.uniform(2500, 3500) * times
        samples = random.uniform(0.2, 0.6) * np.sin(2 * np.pi * np.cumsum(pitch) / 8000) + random.normal(
            0, 0.02, len(times)
        )
        soundfile.write(made(f"whistles/{name}/{number}.wav"), samples, 8000, "PCM_U8")


def shops() -> None:
    days, lines = np.arange("2024-01-01", "2024-10-01", dtype="M8[D]").tolist(), ["day,shop,offer,sold"]
    for number, day in enumerate(days):
        for shop, usual in (("north", 120), ("harbour", 200)):
            offer = int(random.random() < 0.15)
            sold = usual * (1 + number / 900) * (1.3 if day.weekday() > 4 else 1) + 60 * offer + random.normal(0, 8)
            lines.append(f"{day:%d/%m/%Y},{shop},{offer},{sold:.0f}")
    made("shops/sales.csv").write_text("\n".join(lines) + "\n")
    made("shops/shops.csv").write_text("shop,floor_m2\nharbour,310\nnorth,180\n")


def moves() -> None:
    for number in range(24):
        name, way = [("left", -1), ("right", 1)][number % 2]
        # The shape comes round again, so no single frame tells which way it goes.
        picture = np.roll(np.asarray(draw(SHAPES[number % 3], 32, 32)[0]), random.integers(32), 1)
        with av.open(made(f"moves/{name}/{number}.mp4"), "w") as file:
            stream = file.add_stream("mpeg4", 12, width=32, height=32)
            for time in range(24):
                file.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, way * time, 1), "rgb24")))
            file.mux(stream.encode())


def shops_database() -> None:
    """The two tables of the shops, with dates as SQLite's own functions read them."""
    made("shops/shops.db").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(ROOT / "shops/shops.db")) as database, database:
        database.execute("CREATE TABLE sales (day TEXT, shop TEXT, offer INTEGER, sold INTEGER)")
        database.execute("CREATE TABLE shops (shop TEXT PRIMARY KEY, floor_m2 INTEGER)")
        for table in ("sales", "shops"):
            rows = [line.split(",") for line in (ROOT / f"shops/{table}.csv").read_text().split()[1:]]
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        iso = "substr(day, 7) || '-' || substr(day, 4, 2) || '-' || substr(day, 1, 2)"
        database.execute(f"UPDATE sales SET day = {iso}")


if __name__ == "__main__":
    image_sets()
    signals()
    records()
    visits()
    boards()
    reviews()
    whistles()
    shops()
    shops_database()
    moves()
