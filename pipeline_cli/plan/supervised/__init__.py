"""What follows from `train`: targets, features, and the steps that prepare them."""
