"""Sounds and their spectrograms."""
