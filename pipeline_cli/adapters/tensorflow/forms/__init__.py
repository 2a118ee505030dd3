"""Steps as TensorFlow ops, for an exported model and for the model's device. A test holds each to its kernel."""
