"""Keeps the results of one pass for the next."""
