"""A checked subset of Python's expression syntax, with one evaluator for the index and one for the graph."""
