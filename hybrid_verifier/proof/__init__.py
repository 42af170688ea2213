"""Certificates: writing them from a search, and checking them without it."""
