"""The `tfrecord` source, which does not use TensorFlow.

`source` and `features` have the options. `frames` cuts a file into records, which `messages` parses one at a time and
`wire` many at once. `tabulating` makes columns of them, and `tfds` reads what TensorFlow Datasets writes beside them.
"""
