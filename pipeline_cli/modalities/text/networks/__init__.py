"""How tokens enter a Keras model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.learning.learners.keras.models.networks import FeatureNetwork, Inputs
from pipeline_cli.modalities.text.kinds import Tokens

if TYPE_CHECKING:
    from pipeline_cli.learning.learners.keras.models.pretrained import Backbone


class TokenNetwork(FeatureNetwork):
    """Tokens join a table as a bag of words. Models that read them in order get a vector for each."""

    noun = "text"
    model_types = ("cnn", "pretrained")
    one_length_hint = "If the model needs texts of one size, give `tokenize` a `length`."

    def takes(self, field: Field) -> bool:
        return isinstance(field.kind, Tokens)

    def for_layers(self, inputs: Inputs, layers: Sequence[Mapping[str, Any]]) -> list[Tensor]:
        """All texts as one sequence: of vectors, or of ids if the layers have an Embedding of their own."""
        from keras.layers import Concatenate

        from pipeline_cli.modalities.text.networks.embeddings import embedded, vocabulary_size

        texts = inputs.take(self.takes)
        ids = max((vocabulary_size(it.field) for it in texts), default=0)
        embeddings = {number: layer["Embedding"] for number, layer in enumerate(layers) if "Embedding" in layer}
        for number, given in embeddings.items():
            if isinstance(given, dict) and isinstance(size := given.get("input_dim", 0), int) and size < ids:
                message, hint = f"the text has {ids:,} ids", f"Give it `input_dim: {ids}`, or leave the layer out."
                raise SpecError("model-mismatch", message, hint, ("layers", number))
        parts = [tokens if embeddings else embedded(tokens, field) for _, tokens, field in texts]
        return [Concatenate(1)(parts)] if len(parts) > 1 else parts

    def for_table(self, inputs: Inputs) -> list[Tensor]:
        from pipeline_cli.modalities.text.networks.embeddings import bag_of_tokens

        texts = inputs.take(self.takes)
        samples = inputs.sample([it.name for it in texts]) if texts else {}
        return [bag_of_tokens(tokens, field, samples[name]) for name, tokens, field in texts]

    def for_cnn(self, inputs: Inputs, filters: Sequence[int] | None, kernel_size: int) -> list[Tensor]:
        from keras import ops

        from pipeline_cli.learning.learners.keras.models.parts import SEQUENCE_FILTERS, convolved, padded
        from pipeline_cli.modalities.text.networks.embeddings import embedded

        filters, vectors = filters or SEQUENCE_FILTERS, []
        for _, tokens, field in [] if inputs.main else inputs.take(self.takes):
            steps = embedded(padded(tokens, field.kind.blank, len(filters), kernel_size), field, masked=False)
            vectors.append(ops.max(convolved(steps, filters, kernel_size)[:, :-kernel_size], 1))
        return vectors

    def load_backbone(self, name: str, *, trainable: bool) -> Backbone:
        from pipeline_cli.modalities.text.networks.backbone import load_text_backbone

        return load_text_backbone(name, trainable=trainable)


NETWORKS = [TokenNetwork()]
