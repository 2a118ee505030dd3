"""The learner that builds, fits and exports Keras models."""
