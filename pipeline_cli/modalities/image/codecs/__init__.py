"""Decoders that turn the bytes of an image file into pixels. They raise ValueError with the cause."""
