"""What several sources share: base classes for tables, and helpers that turn files into columns."""
