"""The `sql` source, with a module for each database."""
