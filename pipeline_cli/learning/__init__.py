"""Training and using models: tasks, scores, learners, runs, prediction and experiments."""
