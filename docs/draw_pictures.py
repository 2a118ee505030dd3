"""Makes the manual's pictures again, from the specs that its pages show. It needs `chromium` on the PATH."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

DOCS = Path(__file__).resolve().parent
PICTURES = DOCS / "pictures"
PIPE = [sys.executable, "-m", "pipeline_cli"]
WIDTH = 1280  # pixels, of the browser's window


def save_spec(page: str, name: str) -> str:
    """Saves the last spec that the page shows under this name."""
    text = (DOCS / page).read_text(encoding="utf-8")
    Path(name).write_text(re.findall(rf"```yaml\n(# {re.escape(name)}\n.*?)```", text, re.DOTALL)[-1], encoding="utf-8")
    return name


@contextlib.contextmanager
def viewing(spec: str) -> Iterator[str]:
    """Gives the address of `pipe view`."""
    with subprocess.Popen([*PIPE, "view", spec, "--port=0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()


def open_page(tab: Page, url: str) -> None:
    tab.goto(url)
    tab.wait_for_selector("body:not([data-busy]):not([data-waiting])", timeout=120_000)


def draw_view(tab: Page, name: str, spec: str, height: int, *, one_triangle: bool = False) -> None:
    with viewing(spec) as address:
        tab.set_viewport_size({"width": WIDTH, "height": height})
        open_page(tab, f"{address}/?class=triangle" if one_triangle else address)
        if one_triangle:
            open_page(tab, address + tab.locator("a[href^='/record']").first.get_attribute("href"))
        tab.screenshot(path=PICTURES / f"{name}.png")


def draw_forecast(tab: Page) -> None:
    subprocess.run([*PIPE, "run", save_spec("jobs/time.md", "sales.yaml"), "--output=runs/sales"], check=True)
    tab.goto(Path("runs/sales/report.html").resolve().as_uri())
    tab.locator(".charts.added").screenshot(path=PICTURES / "forecast.png")


def draw_all(tab: Page) -> None:
    draw_view(tab, "viewer", "configs/shapes.yaml", 680)
    draw_view(tab, "record", save_spec("tutorial.md", "pipe.yaml"), 650, one_triangle=True)
    draw_view(tab, "boxes", save_spec("jobs/boxes.md", "boxes.yaml"), 560)
    draw_view(tab, "masks", save_spec("jobs/segmentation.md", "masks.yaml"), 560)
    draw_forecast(tab)


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), sync_playwright() as playwright:
        os.environ["PIPE_CACHE_DIR"] = os.path.join(folder, "cache")
        for name in ("configs", "sample_data"):
            shutil.copytree(DOCS.parent / name, name)
        shutil.copytree("sample_data/shapes", "photos")
        program = shutil.which("chromium") or sys.exit("The pictures need chromium: see CONTRIBUTING.md.")
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        draw_all(browser.new_page(color_scheme="light"))
