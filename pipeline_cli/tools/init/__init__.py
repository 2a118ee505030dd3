"""`pipe init`, which writes a first spec for some data.

`writing` is the place to start. The other modules and the layouts fill a `SpecDraft`, and `rendering` prints it.
"""
