"""Complete robustness verification of recurrent neural networks."""
