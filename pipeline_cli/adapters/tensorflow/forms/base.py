"""The hook by which a step gets a form in TensorFlow's ops, beside its NumPy kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.steps.base import Node, Step
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.formats.base import FileFormat


@dataclass(frozen=True)
class Form:
    """The work of a step, or of one format of `decode`, on tensors. It must give what the kernel gives."""

    # The class that it stands for, with those of its subclasses that have no form of their own.
    of: type[Step] | type[FileFormat]
    # Takes the step, its node, the record or the batch that its traits ask for, and the seed. Gives what it writes.
    apply: Callable[[Any, Node, Record, int], Record]
    # Takes the step and its node, and tells whether the form can follow these options.
    covers: Callable[[Any, Node], bool] = lambda step, node: True


registered_forms = ExtensionPoint[Form]("forms", lambda form: form.of)


def form_of(item: Step | FileFormat, node: Node) -> Form | None:
    """The form of a node's step or of its format, if there is one that covers the step."""
    if node.step.outer_chance is not None:
        return None
    form = next(filter(None, map(registered_forms.by_name.get, type(item).__mro__)), None)
    return form if form and form.covers(node.step, node) else None
