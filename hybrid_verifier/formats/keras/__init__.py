"""Keras files, read without Keras or TensorFlow."""
