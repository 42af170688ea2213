"""`check` on a folder of results."""
