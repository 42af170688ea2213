"""Readers for models that are a computation rather than a list of layers: ONNX and live modules."""
