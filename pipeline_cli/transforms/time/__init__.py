"""Steps on rows that follow one another in time."""
