"""One module for each command, and one for `verify --vnnlib`."""
