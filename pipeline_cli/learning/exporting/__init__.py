"""What all learners share when they export a model as one file: its check, its description and its delivery."""
