"""The step `dedupe`, and how it tells that one record repeats another."""
