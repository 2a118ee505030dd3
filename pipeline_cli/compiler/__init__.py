"""Turns a spec into a checked and optimised plan, without running it."""
