"""The bridge from questions to the exact encodings and their solvers."""
