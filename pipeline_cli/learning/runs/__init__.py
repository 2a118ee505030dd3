"""Run folders: what a training run saves, and how it is opened again."""
