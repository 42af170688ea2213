"""The ascent in plain torch, for any device. The compiled kernels are tested against it."""
