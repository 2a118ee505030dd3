"""Gives the spec's reader the names of the tasks."""

from __future__ import annotations

from pipeline_cli.compiler.spec.names import OptionNames
from pipeline_cli.core.options import unknown_name


def _task_names() -> list[str]:
    from pipeline_cli.learning.tasks.base import registered_tasks

    return list(registered_tasks.by_name)


def _check_task(name: str) -> str:
    if name not in _task_names():
        raise unknown_name(f"'{name}' is not a task", name, _task_names(), "tasks")
    return name


OPTION_NAMES = [OptionNames("tasks", _check_task, _task_names)]
