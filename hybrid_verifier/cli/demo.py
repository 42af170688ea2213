def demo() -> None:
    """Watch a proof, a counterexample and a hard case on a bundled RNN."""
