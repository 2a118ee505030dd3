"""Decoders that turn a sound file into samples. They raise ValueError with the cause."""
