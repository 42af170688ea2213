"""Fine-tuning a model until it can be proved. Nothing here is trusted."""
