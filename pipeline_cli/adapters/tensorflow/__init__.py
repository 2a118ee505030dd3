"""The engine for TensorFlow: tf.data graphs, devices, the data service and clusters."""
