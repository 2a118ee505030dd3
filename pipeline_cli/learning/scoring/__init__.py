"""Losses and scores, with their baselines and ranges."""
