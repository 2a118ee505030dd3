"""What the steps that prepare tokens for a language model have in common."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Name, option
from pipeline_cli.core.wording import listing
from pipeline_cli.modalities.text.kinds import LossMask, Tokens
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.flow import Flow


class TakesWholeTexts(Step):
    """A step that must know where each text ends. A `tokenize` before it therefore pads nothing."""

    field: Name | None = option("The field with the ids. By default the one that `tokenize` or `chat` wrote.", None)

    def settled(self, flow: Flow) -> Self:
        found = [name for name, field in flow.schema.fields.items() if isinstance(field.kind, Tokens)]
        if len(found) > 1 and not self.field:
            message = f"'{self.name}' takes one field of tokens, but there are {listing(list(map(repr, found)))}"
            raise SpecError("invalid-value", message, "Name one as `field`, or join the texts before `tokenize`.")
        return self.model_copy(update={"field": self.field or (found[0] if found else "tokens")})

    def ids_field(self, flow: Flow) -> Field:
        """Raises SpecError unless it is a list of ids."""
        name = str(self.field)
        if name == "tokens" and name not in flow.schema.fields and not flow.schema.open:
            message = f"'{self.name}' needs tokens, and there are none at this step"
            hint = "Put `tokenize` or `chat` before it, or name a list of ids as `field`."
            raise SpecError("unknown-field", message, hint)
        field = flow.schema.need(name, ("field",))
        if field.dtype and field.shape is not None and not (field.is_integer and len(field.shape) == 1):
            raise SpecError("invalid-value", f"'{name}' is {field}, not a list of ids", at=("field",))
        return field

    def tokens_kind(self, flow: Flow) -> Tokens:
        """What is known of the ids, as the kind of a field that follows no other."""
        found = self.ids_field(flow).kind
        kind = found if isinstance(found, Tokens) else Tokens()
        # Packed rows that were written to files, or that went through a function, are known by their other fields.
        is_packed = kind.is_packed or {"positions", "segments"} <= flow.schema.fields.keys()
        return replace(kind, follows=frozenset(), is_packed=is_packed)

    def mask_name(self, flow: Flow) -> str | None:
        """The field that says which tokens are learnt, if any does. Raises SpecError if it cannot be one."""
        fields = flow.schema.fields
        masks = flow.followers(LossMask, [str(self.field)])
        # One that a source holds, or that a step has rewritten or whose tokens it has renamed, follows nothing.
        masks += [name for name, field in fields.items() if name == "loss_mask" or isinstance(field.kind, LossMask)]
        if masks and (mask := fields[masks[0]]).shape is not None and (mask.is_text or len(mask.shape) != 1):
            raise SpecError("invalid-value", f"'{masks[0]}' is {mask}, not a list with a 0 or a 1 for each token")
        return masks[0] if masks else None

    def refuse_padded(self, flow: Flow) -> None:
        """The id that pads may also be a real token, so it cannot tell where a text ends."""
        field = self.ids_field(flow)
        if isinstance(field.kind, Tokens) and field.is_static:
            message = f"'{self.field}' is already padded, so '{self.name}' cannot tell where a text ends"
            raise SpecError("invalid-order", message, "Give `tokenize` the option `pad: false`.")
