"""Bounds in torch, for a GPU."""
