"""`pipe serve`: a run's predictions over HTTP.

`app` reads a request's bytes and queues them. The model's thread takes them from `batching`, and `answering` turns
them into records (`bodies`), predictions and replies.
"""
