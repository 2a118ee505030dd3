"""Steps, epochs and checkpoints."""
