"""Steps that make any number of records of each one."""
