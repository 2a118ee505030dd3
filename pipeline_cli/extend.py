"""The API for plugins."""
