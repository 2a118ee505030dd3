"""A run's model in the formats that other programs load."""
