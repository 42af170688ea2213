"""The distance from an input to its nearest counterexample, bracketed from both sides."""
