"""From a spec to a frozen plan, with the schema and the count after every step."""
