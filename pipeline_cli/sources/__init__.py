"""The sources of tables and of files of any kind, and the base classes of all sources."""
