"""The old place of `audit_checks`, until the benchmarks have left it."""
