"""`pipe init` on folders that are named as partitions are."""


def test_partitions_need_not_be_parquet(project):
    for split, count in {"train": 6, "test": 3}.items():
        project.write(f"data/split={split}/0.csv", "x,y\n" + "".join(f"{n},{n * n}\n" for n in range(count)))
    project.pipe("init", "data")
    assert {split: it["records"] for split, it in project.json("count")["splits"].items()} == {"train": 6, "test": 3}
