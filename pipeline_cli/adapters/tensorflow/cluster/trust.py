"""The consent that TensorFlow's servers need before they start."""

from __future__ import annotations

import os

from pipeline_cli.core.diagnostics import refusal


def require_trusted_network(feature: str) -> None:
    """Raises PipeError unless the user has vouched for the network. Call it before any port is opened."""
    if os.environ.get("PIPE_TRUSTED_NETWORK") == "1":
        return
    message = (
        f"{feature} starts a TensorFlow server, which listens on every interface, whatever address it is given, "
        "and has no authentication: whoever reaches it can run code on this machine"
    )
    hint = "If only people whom you trust can reach this machine, set PIPE_TRUSTED_NETWORK=1."
    raise refusal("untrusted-network", message, hint=hint)
