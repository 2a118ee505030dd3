"""Uses a finished run on new data: reads and checks the input, and then predicts or scores it."""
