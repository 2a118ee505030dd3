"""Gives the engine's batches to each framework in its own form."""
