"""The HTML templates of the report, the viewer and notebooks. They escape every value, so a user's text stays text."""

from __future__ import annotations

import functools
from importlib import resources

import jinja2

from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.wording import counted, size_text
from pipeline_cli.learning.reports import charts, embedding
from pipeline_cli.learning.tasks.sections import figure, share


def stylesheet() -> str:
    """For cards and tables of records, and for the charts and tables inside an element of the class `results`."""
    return "".join(resources.files(__package__).joinpath(it).read_text("utf-8") for it in ("cards.css", "results.css"))


@functools.cache
def environment(package: str = __package__, folder: str = ".") -> jinja2.Environment:
    """For the templates in a package's folder, which can import the report's too."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package, folder), jinja2.PackageLoader(__package__, ".")])
    made = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    made.filters |= {"figure": figure, "share": share, "number": "{:,}".format, "size": size_text}
    made.filters |= {"counted": counted, "path": shown_path, "shortened": embedding.text}
    made.globals |= {"frame": charts, "embedding": embedding}
    return made
