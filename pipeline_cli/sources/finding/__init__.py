"""From the paths in a spec to a source's files."""
