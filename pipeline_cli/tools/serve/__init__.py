"""`pipe serve`: a run's predictions over HTTP.

`app` reads a request's bytes and queues them. The model's thread takes them from `batching`, and `answering` turns
them into records (`bodies`), predictions and replies.

Limits:

- `pipe serve` limits each file that it decodes, and not their sum: a request of many large images takes long.
"""
