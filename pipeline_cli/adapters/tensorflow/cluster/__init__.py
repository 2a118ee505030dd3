"""The machines of one run: who they are, and the connections on which they watch each other. It needs no TensorFlow."""
