"""What the commands do besides training: init, audit, lock and bench."""
