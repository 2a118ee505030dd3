import inspect
import re
import runpy
import shutil
import subprocess
import sys

import manual
import pytest
import typer
from harness import ABSENT, ROOT

from pipeline_cli.cli import app
from pipeline_cli.steps.expressions.typing_rules import FUNCTIONS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in PAGES if page.stem not in ABSENT]
TRANSCRIPTS = {page: "".join(text for kind, text in manual.blocks(page) if kind == "console") for page in PAGES}
# A spec that its page's commands read is tested by those. It may have a mistake that they are to show.
SPECS = [
    pytest.param(block, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
    if re.search(r"^(source|extends):", block, re.MULTILINE) and not (manual.file_name(block) and TRANSCRIPTS[page])
]


def test_the_reference_is_fresh():
    for name, text in runpy.run_path(ROOT / "docs/generate.py")["pages"]().items():
        assert (ROOT / "docs/reference" / name).read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("text", SPECS)
def test_a_spec_in_the_docs_is_sound_and_gives_what_it_says(project, text):
    shutil.copytree(ROOT / "configs", project.root / "configs")
    (project.root / "sample_data").symlink_to(ROOT / "sample_data")
    (project.root / "configs/doc.yaml").write_text(text)
    spec = "configs/doc.yaml" if "../sample_data" in text else project.write("pipe.yaml", text)
    has_data = "sample_data" in text or "inline" in text
    expected = re.findall(r"# warning: ([\w-]+)", text)
    assert [
        code
        for code in project.codes(str(spec), *([] if has_data else ["--no-data"]))
        if code not in ("not-checked", "unset-variable")
    ] == expected
    for claim in re.findall(r"# (\d+) elements", text):
        assert project.json("run", spec)["splits"]["train"]["elements"] == int(claim)
    for claim in re.findall(r"# (\d+) steps", text):
        assert project.json("count", spec)["steps_per_epoch"] == int(claim)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=str(page.relative_to(ROOT)), marks=[pytest.mark.network] * ("hf://" in page.read_text()))
        for page in PAGES
        if TRANSCRIPTS[page]
    ],
)
def test_the_commands_of_a_page_print_what_it_shows(project, monkeypatch, page):
    for folder in ("configs", "examples", "sample_data"):
        shutil.copytree(ROOT / folder, project.root / folder)
    with manual.Reader(monkeypatch) as reader:
        reader.follow(page)


@pytest.mark.parametrize(
    ("shown", "is_printed"),
    [
        (["train 288 records", "...", "loss 0.1 in 20 ms"], True),
        (["train ... records"], True),
        (["train 28"], False),
        (["train 289 records"], False),
        (["loss 0.1 in 3 s", "train 288 records"], False),
    ],
)
def test_shown_output_may_differ_only_in_decimals_times_and_what_it_leaves_out(shown, is_printed):
    assert (manual.first_missing(shown, "train   288 records\nepoch 1\nloss 1.25e-3 in 3 s\n") is None) == is_printed


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_training_loop_in_the_docs_learns(project, framework):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/loops.md").read_text(encoding="utf-8"), re.DOTALL)
    [loop] = [block for block in blocks if block.startswith(f"import {framework}")]
    seeded = "import torch; torch.manual_seed(0)\n" * (framework == "torch")
    report = "import sys; print(loss.item(), 'tensorflow' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", seeded + loop + report], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loss, has_tensorflow = done.stdout.split()
    # Guessing among three classes gives 1.1.
    assert float(loss) < 0.7 and has_tensorflow == "False"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], path


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"))
    elsewhere = {"tests/", "learners/"}
    assert len(named) > 30 and [it for it in {*named} - elsewhere if not (ROOT / "pipeline_cli" / it).exists()] == []


def test_every_command_and_function_is_documented():
    overview, commands, topics = (
        (ROOT / "docs" / name).read_text(encoding="utf-8")
        for name in ("commands.md", "reference/commands.md", "reference/topics.md")
    )
    names = [it.callback.__name__ for it in app.registered_commands]
    assert [name for name in names if f"pipe {name}" not in overview or f"## `pipe {name}`" not in commands] == []
    assert [name for name in FUNCTIONS if f"`{name}" not in topics] == []


def test_help_shows_only_the_first_paragraph_of_a_commands_docstring():
    command = typer.main.get_command(app).commands["write"]
    summary, _, rules = inspect.getdoc(command.callback).partition("\n\n")
    assert rules and command.help == summary
