"""The ascent in torch, for a GPU."""
