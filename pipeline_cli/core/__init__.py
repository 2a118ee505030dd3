"""What every other package builds on: fields, options, diagnostics, limits and the registry of plugins."""
