"""The old place of `perceptual_hashes`, until the benchmarks have left it."""

from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import Look, closest_copies, look_of

__all__ = ["Look", "closest_copies", "look_of"]
