"""Reading and writing: files at any address, the store, and typed columns."""
