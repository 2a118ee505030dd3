"""Gives the engine's batches to each framework in its own form: tf.data graphs, PyTorch's tensors and JAX's arrays."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any, Literal, get_args

from pipeline_cli.core.diagnostics import refusal

if TYPE_CHECKING:
    from pipeline_cli.engine.loader.adapter import Adapter

Framework = Literal["numpy", "torch", "jax"]


def adapter_for(framework: Framework, device: Any) -> Adapter | None:
    """None for NumPy. Each other framework has a module of its name here, with a function `adapter`."""
    if framework not in get_args(Framework):
        raise ValueError(f"framework should be 'numpy', 'torch' or 'jax'; got {framework!r}")
    if framework == "numpy":
        if device is not None:
            raise ValueError("a device needs the framework 'torch' or 'jax'")
        return None
    try:
        importlib.import_module(framework)
    except ImportError:
        hint = f"Run `pip install {framework}`."
        raise refusal("missing-library", f"{framework} is not installed", hint=hint) from None
    adapter: Adapter = importlib.import_module(f"{__package__}.{framework}").adapter(device)
    return adapter
