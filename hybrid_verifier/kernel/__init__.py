"""The compiler layer: how kernels are compiled, and the 16-lane vectors that they work on."""
