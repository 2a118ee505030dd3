import json
import re
import signal
import subprocess
import sys

import pytest
from harness import CONFIGS, PENGUINS, PIPE, ROOT, SHAPES, inline, numbers
from PIL import Image

from pipeline_cli.cli import app
from pipeline_cli.extend import Picture, Preview
from pipeline_cli.learning.reports.previews import registered_previews
from pipeline_cli.learning.tasks.sections import Listing
from pipeline_cli.tools.bench.benchmark import InputNeeds, needs

# The manual's test trains a spec like each of these, so only their data is run here.
TRAINED_IN_THE_MANUAL = ("audio", "forecast", "penguin_mass", "segmentation", "text", "video")


@pytest.mark.parametrize(
    "config",
    [pytest.param(it, marks=[pytest.mark.network] * ("hf://" in it.read_text()), id=it.stem) for it in CONFIGS],
)
def test_every_config_is_sound_and_runs(project, config):
    assert project.codes(str(config), "--trust-code") == []
    if config.stem in TRAINED_IN_THE_MANUAL:
        config = project.write("untrained.yaml", f"extends: {config}\ntrain: null\n")
    trains = "train" in project.json("explain", config, "--resolved")
    is_quick_start = config.stem in ("shapes", "penguins")
    briefly = ["--set", "train.epochs=1", *["--set", "train.model.fine_tune=null"] * (config.stem == "pretrained")]
    result = project.json("run", config, *(briefly if trains and not is_quick_start else []))
    if is_quick_start:
        assert result["validation"]["accuracy"] > 0.9
    elif trains:
        assert result["history"][0]["steps"] == project.json("count", config)["steps_per_epoch"]
    else:
        assert result["splits"]["train"]["elements"] == project.json("count", config)["splits"]["train"]["elements"]


def test_static_commands_import_no_heavy_library(project):
    code = (
        "import sys; from pipeline_cli.cli import app\n"
        "for config in sys.argv[1:]:\n"
        "    for command in ('validate', 'count', 'explain'):\n"
        "        app([command, config], standalone_mode=False)\n"
        "print(*sys.modules)\n"
    )
    done = subprocess.run([sys.executable, "-c", code, *CONFIGS], capture_output=True, text=True, timeout=120)
    heavy = (
        "tensorflow keras keras_hub torch jax cv2 fsspec aiohttp huggingface_hub tokenizers optuna soxr "
        "onnx onnxruntime tf2onnx ai_edge_litert signal_reader"
    )
    assert done.returncode == 0 and not set(heavy.split()) & set(done.stdout.splitlines()[-1].split())


def test_help_groups_the_commands_and_shows_no_python_types(project):
    pages = [[], ["service"], ["service", "worker"], *([it.callback.__name__] for it in app.registered_commands)]
    texts = [project.pipe(*page, "--help").stdout for page in pages]
    assert re.findall(r"<(?:bool|int|str|path|list\[\w+\])>", "".join(texts)) == []
    assert re.search(r"Use a run.*evaluate.*predict.*export.*Speed", texts[0], re.DOTALL)


def test_a_folder_that_is_no_run_is_refused_before_tensorflow_loads(project):
    code = (
        "import sys; from pipeline_cli.cli import app\n"
        "app(['evaluate', 'absent'], standalone_mode=False)\n"
        "assert 'tensorflow' not in sys.modules\n"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "not a run folder" in done.stderr


def test_inspect_shows_rows_and_summarises_tensors(project):
    project.spec(PENGUINS)
    shown = project.json("inspect", "--take", 4)
    assert (shown["elements"][0]["bill_length_mm"], shown["elements"][3]["bill_length_mm"]) == (39.1, None)
    assert "Torgersen" in project.pipe("inspect").stdout
    project.spec(SHAPES, "decode", {"resize": 16}, {"categorize": "label"}, {"batch": 3})
    shown = project.json("inspect", "--take", 2, "--plot", "grid.png")
    assert shown["schema"]["image"] == {"dtype": "uint8", "shape": [None, 16, 16, 3]}
    assert set(shown["elements"][0]["image"]) == {"dtype", "shape", "min", "max", "mean"}
    assert Image.open("grid.png").width > 5 * 160
    assert "unknown-split" in project.refusal("inspect", "--split", "test")


def test_a_plugins_preview_draws_and_prints(project, monkeypatch):
    class Greys(Preview):
        def shows(self, name, field):
            return field.is_integer

        def looks(self, name, record, sample):
            yield Picture(Image.new("RGB", (1, 1), (int(record[name]),) * 3))

        def tables(self, sample, engine, split):
            yield Listing(["doubled"], [[str(2 * record["x"])] for record in sample.records])

    project.spec(inline(x=[77]))
    assert "there is no image" in project.refusal("inspect", "--plot", "grid.png")
    monkeypatch.setitem(registered_previews.by_name, "greys", Greys())
    assert re.search(r"doubled\W+154", project.pipe("inspect", "--plot", "grid.png").stdout)
    assert Image.open("grid.png").getpixel((50, 50)) == (77, 77, 77)


def test_a_users_text_stays_text(project):
    project.spec(inline(**{"[bold]x": ["\x1b[2J[red]:smile:"]}))
    output = project.pipe("inspect").stdout
    assert "[bold]x" in output and r"\x1b[2J[red]:smile:" in output
    project.write("a,b.yaml", 'source: {type: inline, fields: {x: [1]}}\n"x\\n::error::50%": 1\n')
    [line] = project.pipe("validate", "a,b.yaml", "--format", "github", status=1).stdout.splitlines()
    assert line.startswith("::error file=a%2Cb.yaml,line=2,col=1,title=unknown-key::unknown key 'x%0A::error::50%25'")


def test_validate_takes_folders_and_writes_sarif(project):
    project.spec(numbers(4), file="specs/good.yaml")
    project.spec(numbers(4), {"batch": 2}, "shuffle", file="specs/deep/odd one.yml")
    project.write("specs/compose.yaml", "services: {}\n")
    assert "1 warning in 2 specs" in project.pipe("validate", "specs").stdout
    [result] = json.loads(project.pipe("validate", "specs", "--strict", "--format", "sarif", status=1).stdout)["runs"][
        0
    ]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "specs/deep/odd%20one.yml"


def test_a_failure_in_json_format_is_json_too(project):
    assert project.json("count", "absent.yaml", status=1)["diagnostics"][0]["code"] == "no-spec"


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ("shapes", []),
        ("penguins/penguins.csv", ["--target", "species"]),
        ("penguins/penguins.csv", ["--target", "body_mass_g"]),
        ("penguins/penguins.csv", ["--target", "year"]),
        ("visits/visits.parquet", ["--target", "minutes"]),
        ("visits/visits.jsonl", []),
    ],
)
def test_init_writes_a_spec_that_passes(project, data, flags):
    project.pipe("init", ROOT / "sample_data" / data, *flags, "--output", "specs/a.yaml")
    assert project.codes("specs/a.yaml") == []
    assert "file-exists" in project.refusal("init", ROOT / "sample_data" / data, "--output", "specs/a.yaml")


def test_init_finds_split_folders_and_the_spec_trains(project):
    for number in range(24):
        project.image(f"data/{'Train' if number < 20 else 'test'}/{'ab'[number % 2]}/{number}.png")
    project.pipe("init", "data")
    assert set(project.json("run", "--set", "train.epochs=1")["baseline"]) == {"validation", "test"}


def test_explain_gives_reasons_and_sizes(project):
    project.spec(SHAPES, "decode", {"resize": 10}, "rescale", "shuffle", {"batch": 4}, train={"target": "label"})
    plan = project.json("explain")
    assert (plan["after"][0], plan["after"][-1]["on"]) == ({"step": "shuffle", "on": "positions"}, "the model's device")
    assert plan["store_bytes"] == 360 * 10 * 10 * 3
    assert "it is the same in every epoch" in project.pipe("explain").stdout


def test_bench_reports_and_gates(project):
    project.spec(
        project.photos(), "decode", {"resize": 8}, "shuffle", {"batch": 4}, train={"target": "label", "model": "linear"}
    )
    report = project.json("bench", "--epochs", 2)
    assert [epoch["records"] for epoch in report["epochs"]] == [6, 6]
    assert {"shuffle", "read", "decode", "resize", "batch"} <= {stage["step"] for stage in report["stages"]}
    assert report["model"]["limit"] in ("model", "input") and report["model"]["cores_needed"] >= 1
    project.spec(numbers(4))
    for speed, status in [(1e-3, 0), (1e12, 1)]:
        project.write("base.json", json.dumps({"epochs": [{"records_per_second": speed}]}))
        project.pipe("bench", "--epochs", 1, "--baseline", "base.json", "--max-slowdown", "20%", status=status)


def test_bench_tells_the_wait_for_a_slow_step(project, monkeypatch):
    project.write("slow.py", "import time\ndef wait(x):\n    time.sleep(0.02)\n    return {'x': x}\n")
    monkeypatch.setattr("pipeline_cli.learning.learners.keras.fitting.model_speed._SECONDS", 0.3)
    step = {"map": {"function": "slow:wait", "numpy": True, "inputs": ["x"], "outputs": {"x": {"dtype": "float32"}}}}
    project.spec(inline(x=[0.0, 1.0] * 4, y=["a", "b"] * 4), step, train={"target": "y", "model": "linear"})
    model = project.json("bench", "--epochs", 1)["model"]
    assert model["input_wait_share"] > 0.5 and model["limit"] == "input" and model["workers_needed"] >= 1


def test_cores_and_workers_follow_from_the_two_speeds():
    # 1,000 records a second at 4 ms each are 4 cores, or 8 once half goes to sending them.
    assert needs(1000, 0.5, 2, first=0.01, later=0.004, can_serve=True) == InputNeeds(2, 4, 10, 4)
    assert needs(1000, 0.01, 8, first=0.01, later=0.004, can_serve=True).workers_needed == 0
    assert needs(1000, 0.5, 2, first=0.01, later=0.004, can_serve=False).workers_needed is None


def test_a_closed_pipe_ends_quietly(project):
    project.spec(numbers(3000))
    process = subprocess.Popen(
        [*PIPE, "inspect", "--take", "3000", "--format", "json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert (process.stderr.read(), process.wait(60)) == (b"", 0)


def test_ctrl_c_ends_quietly_even_inside_a_step(project):
    project.write("slow.py", "import time\ndef wait(x):\n    print('waiting', flush=True)\n    time.sleep(600)\n")
    project.spec(
        numbers(1), {"map": {"function": "slow:wait", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}}
    )
    process = subprocess.Popen([*PIPE, "run"], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        assert process.stdout.readline() == b"waiting\n"
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")
    finally:
        process.kill()
