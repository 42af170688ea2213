"""The ascent on a torch device: a plain reference, and a fused kernel for CUDA. Untrusted."""
