"""What is asked of a network, and the gate that admits a counterexample."""
