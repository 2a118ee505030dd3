"""Finds a source's files from the paths in a spec, and names them. Nothing here knows a format."""
