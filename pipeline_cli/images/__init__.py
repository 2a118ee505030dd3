"""Recognising and decoding image files: with TensorFlow's ops where they are right, and Pillow elsewhere."""
