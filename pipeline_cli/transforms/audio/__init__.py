"""Steps on sounds and their spectrograms."""
