from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Finite, Names, option
from pipeline_cli.transforms.base import Graph, Node, Record, Scope, Step, Traits, map_traits
from pipeline_cli.transforms.flow import Flow


class Rescale(Step):
    """Gives `value * scale + offset` as float32."""

    name = "rescale"
    main = "scale"

    scale: Finite = option("The factor. By default, 1/255.", 1 / 255)
    offset: Finite = option("What is added afterwards.", 0.0)
    fields: Names = option("The fields.", ["image"], min_length=1)
    masks: Names = option("Fields to leave as they are.", [])

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": [name for name in self.fields if name in wanted]})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        written = {}
        for number, name in enumerate(self.fields):
            about = flow.schema.need(name, ("fields", number))
            if about.is_text:
                raise Mistake("invalid-value", f"'{name}' is text", "Decode or cast it first.", ("fields", number))
            ends = (0, np.iinfo(about.dtype).max) if about.dtype in ("uint8", "uint16") else about.bounds
            low, high = sorted(end * self.scale + self.offset for end in ends or (0, 0))
            written[name] = replace(about, dtype="float32", scaled="rescale", bounds=(low, high) if ends else None)
        return flow.writing(written)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, takes="batch", widens=True, pointwise=True)

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        scaled = {name: tf.cast(record[name], tf.float32) * self.scale for name in self.fields}
        return {name: values + self.offset for name, values in scaled.items()} if self.offset else scaled
