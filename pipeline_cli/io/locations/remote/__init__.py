"""Buckets and the web: listing, fetching ahead, and keeping what was fetched."""
