"""Results and diagnostics for a terminal, a page or a program."""
