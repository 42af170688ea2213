"""The folder of results, which survives a kill or a full disk."""
