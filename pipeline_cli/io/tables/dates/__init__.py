"""Dates, which are held as whole seconds since 1970 in UTC."""
