"""PyTorch checkpoints and safetensors files, read without torch."""
