"""Steps that run a user's expression or function."""
