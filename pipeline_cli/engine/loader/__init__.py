"""Gives batches to a training loop of the user's own, whole or one rank's part of each."""
