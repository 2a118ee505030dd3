"""The rule that finds tokens which a pretrained network would misread."""

from __future__ import annotations

from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.modalities.text.kinds import Tokens


@rule("model-mismatch", "error")
def foreign_tokenizer(context: RuleContext) -> Iterator[SpecError]:
    """A pretrained network is given the tokens of another tokenizer than its own."""
    model = context.document.train.model if context.document.train else None
    if not (context.supervision and model and model.backbone):
        return
    features = {name: context.plans["train"].result.schema.fields[name] for name in context.supervision.features}
    if any(field.is_raster for field in features.values()):
        # The network is then for that feature.
        return
    for name, field in features.items():
        if isinstance(field.kind, Tokens) and field.kind.tokenizer != model.backbone:
            message = f"'{name}' is not from the tokenizer of '{model.backbone}', so its ids would mean other words"
            yield context.error(("train", "model"), message, "Name it as the `tokenizer`, or leave out `tokenize`.")


RULES = [foreign_tokenizer]
