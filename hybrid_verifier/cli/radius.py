"""`radius`."""


def radius() -> None:
    """To come."""
