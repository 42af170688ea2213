"""Reading models, inputs and specifications as users saved them."""
