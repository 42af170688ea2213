"""Reads a live `nn.Module`, by following the operations that its own `forward` runs."""
