"""The base class for the simplest steps: a function of one NumPy array, applied to some fields of each record."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Names, option
from pipeline_cli.steps.base import FieldsStep, Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordKernel, conformed


class ArrayStep(FieldsStep):
    """Replaces each of its `fields` with what `apply` makes of it. A subclass needs only a `name` and `apply`.

    The same array must always give the same result, since that may be stored. With a `chance` it is an
    augmentation, and so by default for train alone.
    """

    fields: Names = option("The fields. By default, the images.", [])

    @abstractmethod
    def apply(self, value: np.ndarray) -> np.ndarray:
        """The new value of one field in one record. `value` is read-only, since a cache may share it."""

    def field_after(self, field: Field) -> Field:
        """The type and shape that `apply` gives: by default those that it was given. Raises SpecError to refuse one."""
        return field

    def applies_to(self, split: str) -> bool:
        if self.outer_chance is not None and self.splits is None:
            return split == "train"
        return super().applies_to(split)

    def settled(self, flow: Flow) -> Self:
        rasters = [name for name, field in flow.schema.fields.items() if field.is_raster]
        return self.model_copy(update={"fields": self.fields or rasters})

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if not self.fields and all(field.dtype for field in flow.schema.fields.values()):
            hint = "Put `decode` before it, or give `fields`."
            raise SpecError("missing-key", f"'{self.name}' has no field to work on", hint)
        return flow.writing({name: self._declared(it) if it.dtype else it for name, it in self.named_fields(flow)})

    def _declared(self, field: Field) -> Field:
        after = self.field_after(field)
        # NumPy's own types, such as np.float32, stand for their names.
        return after if isinstance(after.dtype, str) else replace(after, dtype=np.dtype(after.dtype).name)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(self.fields, self.fields, random=self.outer_chance is not None)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        given, written = node.before.schema.fields, node.written()

        def run(number: int, record: Record, places: Record) -> None:
            for name, field in written.items():
                value = np.asarray(record[name], given[name].array_type).view()
                value.flags.writeable = False
                result = self.apply(value)
                if (field.is_integer or field.dtype == "bool") and (found := np.asarray(result).dtype).kind == "f":
                    raise ValueError(f"'{name}' is {found}, not {field.dtype}: declare that in field_after")
                array = np.require(conformed(name, result, field), requirements="W")
                record[name] = array if array.ndim else array[()]

        return RecordKernel(lambda keys: run)
