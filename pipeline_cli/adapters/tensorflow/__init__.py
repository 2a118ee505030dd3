"""Connects the engine to TensorFlow: tf.data graphs, devices, the data service and clusters.

Most modules here import TensorFlow. Call `core.frameworks.import_tensorflow` first, which hides its start-up noise.
"""
