"""Follows a page of the manual as a reader would: saves the files that it shows, and types its commands.

A block whose first line is a comment such as `# NAME.yaml` is saved under that name. In a `console` block, a line that
starts with `$ ` is a command, and the lines below it are output that it must really give.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from harness import PIPE
from typer.testing import CliRunner

from pipeline_cli.cli import app

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"# ([\w./-]+\.(?:yaml|py))\n")
_ADDRESS = re.compile(r"(?:localhost|127\.0\.0\.1):(\d+)")
_SHELL_SYNTAX = re.compile(r"[|<>;&$*`]")
_QUOTED = re.compile(r"'[^']*'|\"[^\"$]*\"")
_SERVERS = (["pipe", "serve"], ["pipe", "view"])
# What may differ between a shown line and the real one, each with the pattern that then stands for it.
_FREE = {
    r"\s*\.\.\.\s*": r".*",
    r"\d{8}-\d{6}|\d+:\d\d(?::\d\d)?": r"[\d:-]+",
    r"\d[\d,.]* ?(?:ns|µs|ms|s|min)\b": r"[\d,.]+ ?(?:ns|µs|ms|s|min)",
    r"[-+]?\d[\d,]*\.\d+(?:e[-+]?\d+)?": r"[-+]?[\d,.]+(?:e[-+]?\d+)?",
    r"─+": r"─+",
    r"\s+": r"\s+",
}


def blocks(page):
    """Each fenced block's language and text."""
    return _BLOCK.findall(page.read_text(encoding="utf-8"))


def file_name(block):
    named = _FILE_NAME.match(block)
    return named and named[1]


def commands(block):
    """Each command with the lines shown below it. One goes on after a backslash, or inside quotes."""
    for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *shown = entry.splitlines()
        while not _is_whole(command):
            command = f"{command.removesuffix(chr(92))} {shown.pop(0)}"
        yield command, shown


def _is_whole(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return False
    return True


def first_missing(shown, output):
    """The first of the shown lines that the output does not have in its turn, or None."""
    real = iter(output.splitlines())
    for line in shown:
        if line.strip() not in ("", "...") and not any(map(_pattern(line).search, real)):
            return line
    return None


def _pattern(line):
    # Splitting gives a literal part, and then a group for each of `_FREE`, of which one has matched.
    parts = re.split("|".join(f"({free})" for free in _FREE), line.strip())
    stand_ins = [None, *_FREE.values()]
    body = "".join(stand_ins[n % len(stand_ins)] or re.escape(part) for n, part in enumerate(parts) if part)
    return re.compile(rf"(?<!\w){body}(?!\w)")


class Reader(contextlib.ExitStack):
    """Works in the current folder. The servers that it starts end when it is closed."""

    def __init__(self, monkeypatch):
        super().__init__()
        self._monkeypatch = monkeypatch
        self._real_ports = {}
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        monkeypatch.setenv("no_proxy", "127.0.0.1")

    def follow(self, page):
        for language, block in blocks(page):
            if name := file_name(block):
                Path(name).parent.mkdir(parents=True, exist_ok=True)
                Path(name).write_text(block, encoding="utf-8")
            elif language == "console":
                for command, shown in commands(block):
                    self.check(command, shown)

    def check(self, command, shown):
        words = shlex.split(command, comments=True)
        should_fail = any(line.startswith("error") for line in shown)
        if words[:2] in _SERVERS and not should_fail and "--help" not in words:
            status, output = 0, self._start_server(words, shown)
        else:
            status, output = self._run(self._with_real_ports(command))
        told = f"$ {command}\n{output}"
        assert (status != 0) == should_fail, f"exit status {status}\n{told}"
        missing = first_missing(map(self._with_real_ports, shown) if self._real_ports else shown, output)
        assert missing is None, f"the page shows a line that is not printed there:\n{missing}\n{told}"

    def _with_real_ports(self, text):
        def real(address):
            assert address[1] in self._real_ports, f"the page has started no server at {address[0]}"
            return f"127.0.0.1:{self._real_ports[address[1]]}"

        return _ADDRESS.sub(real, text)

    def _run(self, command):
        program, *arguments = shlex.split(command, comments=True)
        if program == "cd":
            self._monkeypatch.chdir(*arguments)
            return 0, ""
        if program == "export":
            for setting in arguments:
                self._monkeypatch.setenv(*setting.split("=", 1))
            return 0, ""
        if program == "pipe" and not _SHELL_SYNTAX.search(_QUOTED.sub("", command)):
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            return result.exit_code, result.output
        done = subprocess.run(
            ["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", timeout=120
        )
        return done.returncode, done.stdout

    def _start_server(self, words, shown):
        """Starts it on a free port, which then stands for the one that the page shows. Gives its first lines."""
        server = self.enter_context(
            subprocess.Popen([*PIPE, *words[1:], "--port=0"], stdout=subprocess.PIPE, encoding="utf-8")
        )
        self.callback(server.kill)
        output = ""
        for line in server.stdout:
            output += line
            if real := _ADDRESS.search(line):
                self._real_ports |= dict.fromkeys(_ADDRESS.findall("\n".join(shown)), real[1])
                return output
        raise AssertionError(f"`{shlex.join(words)}` ended before it listened\n{output}")
