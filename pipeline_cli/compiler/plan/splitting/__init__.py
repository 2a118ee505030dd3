"""Which records are in which split."""
