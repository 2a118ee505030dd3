"""The local pages of `pipe view`. `app.py` lists them, and `pages.py` says what one is. It needs the extra `serve`.

Limits:

- Where a record's place depends on all before it, as after `by_length`, `pipe view` reads the epoch from its start for
  each page, and follows a record only near that start.
"""
