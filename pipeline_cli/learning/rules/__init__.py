"""The rules about a spec's `train` and `tune` sections."""
