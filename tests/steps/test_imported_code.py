"""The store follows every module that a function can reach."""

import sys

import pytest
from harness import numbers

from pipeline_cli.steps.computed.imported_code import installed_code_fingerprint

MODULES = {
    "mine/__init__.py": "def f(x):\n    from .deep import inner\n    return inner.scale(x)\n",
    "mine/deep/__init__.py": "",
    "mine/deep/inner.py": "import other\ndef scale(x):\n    return x * other.FACTOR + 0\n",
    "other.py": "FACTOR = 2\n",
}


@pytest.fixture
def site(project, monkeypatch):
    """Where the modules are installed."""
    for name, text in MODULES.items():
        project.write(f"../site/{name}", text)
    monkeypatch.syspath_prepend(project.root.parent / "site")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    yield project.root.parent / "site"
    forget_modules()


def forget_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "other") or "beside_" in name]:
        del sys.modules[name]


@pytest.mark.parametrize("function", ["mine:f", "beside:f"])
def test_the_store_follows_an_edit_to_an_installed_module(project, site, function):
    project.write("beside.py", "from mine import f\n")
    step = {"function": function, "numpy": True, "pure": True, "inputs": ["x"], "outputs": {"y": "int64"}}

    def results():
        forget_modules()
        return [int(record["y"]) for record in project.load(numbers(3), {"map": step}, {"cache": "disk"}).loader()]

    assert results() == [0, 2, 4]
    (site / "mine/deep/inner.py").write_text(MODULES["mine/deep/inner.py"].replace("+ 0", "+ 1"))
    assert results() == [1, 3, 5]
    (site / "other.py").write_text("FACTOR = 3\n")
    assert results() == [1, 4, 7]


def test_a_run_can_tell_an_edit_from_a_new_copy(site):
    before = installed_code_fingerprint("mine:f", None)
    (site / "mine/deep/inner.py").write_text(MODULES["mine/deep/inner.py"])
    assert installed_code_fingerprint("mine:f", None) == before
    (site / "mine/deep/inner.py").write_text("")
    assert installed_code_fingerprint("mine:f", None) != before
