"""The local pages of `pipe view`. `app.py` lists them, and `pages.py` says what one is. It needs the extra `serve`."""
