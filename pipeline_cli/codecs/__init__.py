"""One module for each format that `decode` reads. Each takes bytes, and raises ValueError with the cause."""
