"""Steps on a record's fields as they are: names, types and fitted values."""
