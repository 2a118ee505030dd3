"""Gives the engine's batches to each framework in its own form: tf.data graphs, PyTorch's tensors and JAX's arrays."""
