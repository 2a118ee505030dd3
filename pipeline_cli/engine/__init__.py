"""Runs plans with NumPy alone: an order of positions, and kernels that threads call on blocks of them."""
