"""Loads a network through KerasHub, whichever way a Transformers checkpoint names its weights.

KerasHub's converters each expect the names of one published checkpoint. The same network is also saved with or
without a task's head, which adds or drops a prefix, and with older or newer names for its layer normalisation.
"""

from __future__ import annotations

import re
from typing import Any

from pipeline_cli.io.hub import model_settings

# KerasHub's options that its converters leave at their defaults, by model type, each with its key in config.json.
_UNREAD_OPTIONS = {"bert": {"max_sequence_length": "max_position_embeddings", "num_segments": "type_vocab_size"}}


def load_network(name: str, **options: Any) -> Any:
    """A KerasHub backbone with its published weights. `name` is as for `from_preset`."""
    import keras_hub
    from keras_hub.src.utils.transformers.preset_loader import TransformersPresetLoader

    config = model_settings(name, "config.json")
    if "model_type" not in config or "registered_name" in config:
        return keras_hub.models.Backbone.from_preset(name, **options)
    unread = _UNREAD_OPTIONS.get(config["model_type"], {})
    options = {option: config[key] for option, key in unread.items() if key in config} | options
    network = keras_hub.models.Backbone.from_preset(name, load_weights=False, **options)
    with _weight_reader(name, config["model_type"]) as reader:
        TransformersPresetLoader(name, config).converter.convert_weights(network, reader, config)
    return network


def _weight_reader(name: str, model_type: str) -> Any:
    """KerasHub's reader of safetensors files, made to find a weight under any of its names."""
    from keras_hub.src.utils.transformers.safetensor_utils import SafetensorLoader

    def plain(key: str) -> str:
        key = key.removeprefix(f"{model_type}.")
        return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", key))

    class WeightReader(SafetensorLoader):
        def get_prefixed_key(self, hf_weight_key: str, dict_like: Any) -> str:
            stored = {plain(key): key for key in list(dict_like.keys())}
            found = stored.get(plain(hf_weight_key)) or super().get_prefixed_key(hf_weight_key, dict_like)
            if found not in stored.values():
                raise _MissingWeightError(f"its checkpoint has no weight named {plain(hf_weight_key)}")
            return str(found)

        def port_weight(self, keras_variable: Any, hf_weight_key: str, hook_fn: Any = None) -> None:
            try:
                super().port_weight(keras_variable, hf_weight_key, hook_fn)
            except _MissingWeightError:
                # Some heads are saved without the pooler, and the features do not go through it.
                if not plain(hf_weight_key).startswith("pooler."):
                    raise
                keras_variable.assign(keras_variable * 0)

    return WeightReader(name)


class _MissingWeightError(ValueError):
    """A checkpoint lacks a weight that its network has."""
