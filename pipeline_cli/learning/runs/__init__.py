"""Run folders: making one, and opening it again."""
