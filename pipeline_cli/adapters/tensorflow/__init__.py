"""Connects the engine to TensorFlow: tf.data graphs, devices, the data service and clusters.

Most modules here import TensorFlow. Call `core.frameworks.import_tensorflow` first, which hides its start-up noise.

Limits:

- The data service cannot read signed addresses: its workers are not given the signature.
- Nor can it run steps that read other records than their own, such as `tile`, `mosaic` and those of a mix's parts.
- With `runtime.service`, a frozen network's features are not stored. Beside masks or boxes, `decode: {fast: true}` has
  no effect.
- There is no `serve_records` after `explode`, `flat_map` or `tile`, for clips, or with `mosaic`, `random_affine`,
  `random_blur`, `random_grayscale` or a `chance` that applies to prediction.
"""
