"""Finds the HTML templates of reports and displays. They escape every value, so a user's text stays text."""

from __future__ import annotations

import functools
from importlib import resources

import jinja2

from pipeline_cli.learning.reports import charts
from pipeline_cli.learning.tasks.sections import figure, share


def results_stylesheet() -> str:
    """For chart.html.j2 and results.html.j2, inside an element of the class `results`."""
    return resources.files(__package__).joinpath("results.css").read_text("utf-8")


@functools.cache
def template(name: str, package: str = __package__) -> jinja2.Template:
    """One in another package can import the report's pieces too."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(it, ".") for it in (package, __package__)])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"figure": figure, "share": share}
    environment.globals["frame"] = charts
    return environment.get_template(name)
