"""Bounds: a fast ascent proposes multipliers, and a small float64 check proves."""
