"""TorchScript and `torch.export` files, interpreted as data: nothing in them is run."""
