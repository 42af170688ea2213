"""What a user asks, made into jobs: chosen inputs, a list's rows or a VNN-LIB property."""
