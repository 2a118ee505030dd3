"""Several runs of one spec: folds, searches and comparisons."""
