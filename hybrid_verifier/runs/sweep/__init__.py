"""The paper's experiment: where plain bounds fail, and what each mode recovers there."""
