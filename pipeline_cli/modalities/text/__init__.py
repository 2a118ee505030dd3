"""Texts and their tokens.

Limits:

- A very long text takes memory in proportion in a `cnn`, `layers` or `python` model. Where `train` has texts of over
  4,096 tokens, `mlp` and `linear` need a `length` for XLA or LiteRT.
"""
