"""Serves `pipe view` from a thread, and reads its pages: as text, or in the one Chromium that all tests share."""

import contextlib
import html
import http.client
import re
import shutil
import threading
import time
from pathlib import Path

import pytest

from pipeline_cli.learning.runs.run_folder import RunFolder
from pipeline_cli.tools.view.app import viewing_app
from pipeline_cli.tools.view.subject import Subject
from pipeline_cli.tools.web.listening import Address, server_of, url_of


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def main_of(page):
    return page.partition("<main")[2]


def links_in(page, start):
    return [html.unescape(url) for url in re.findall(rf'href="({re.escape(start)}[^"]*)"', page)]


class Viewer:
    def __init__(self, url):
        self.url = url

    def ask(self, path, method="GET", **headers):
        with contextlib.closing(http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            reply = connection.getresponse()
            return reply, reply.read().decode()

    def get(self, path="/", whole=False):
        """The page once its main part has been made. With `whole`, also the plan's times."""
        while re.search(f"<body[^>]* data-{'busy' if whole else 'waiting'}", page := self.ask(path)[1]):
            time.sleep(0.02)
        return page


@contextlib.contextmanager
def viewing(path, **options):
    path = Path(path).absolute()
    subject = Subject(str(path / "spec.yaml"), run=RunFolder(path), **options) if path.is_dir() else Subject(str(path))
    server = server_of(viewing_app(subject))
    with Address.of("127.0.0.1", 0).listen() as listener:
        thread = threading.Thread(target=server.run, args=[[listener.dup()]], daemon=True)
        thread.start()
        try:
            yield Viewer(url_of(listener))
        finally:
            server.should_exit = True


@pytest.fixture
def viewer():
    """Serves a spec or a run folder until the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda path, **options: stack.enter_context(viewing(path, **options))


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium")
    assert program, "these tests need chromium: see CONTRIBUTING.md"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@pytest.fixture(scope="module")
def browser():
    """Playwright holds its thread's event loop, so it ends with the module, and all its tests lie in that one."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    """Fails the test if a page breaks its security policy, has a faulty script, or asks another host for anything."""
    page, faults = browser.new_page(viewport={"width": 1300, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
    page.on("request", lambda it: it.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(it.url))
    yield page
    page.close()
    assert not faults
