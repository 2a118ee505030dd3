"""Counts and costs that only running can tell."""
