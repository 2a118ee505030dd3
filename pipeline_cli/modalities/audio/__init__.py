"""Sounds and their spectrograms.

Limits:

- An MP3 with no length in its header is read from its start up to the wanted part.
"""
