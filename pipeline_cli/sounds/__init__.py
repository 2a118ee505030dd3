"""Spectrograms and changes to sounds, in NumPy."""
