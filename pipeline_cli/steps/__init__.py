"""The steps that suit any kind of data, and the base classes of all steps."""
