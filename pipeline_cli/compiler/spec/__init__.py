"""From YAML text to a validated document that remembers where each value was written."""
