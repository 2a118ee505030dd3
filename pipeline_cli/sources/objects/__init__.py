"""Reads the objects that a program gives as its data: tables, arrays, lists of dicts and data sets."""
