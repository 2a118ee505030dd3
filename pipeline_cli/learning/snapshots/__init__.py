"""What is saved of a spec and its data, in locks and run folders, and how two such states differ."""
