"""Decoders of images and sounds, each on its library. They raise ValueError with the cause."""
