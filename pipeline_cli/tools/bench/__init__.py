"""Times a pipeline, its steps and its model, for `pipe bench`."""
