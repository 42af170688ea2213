"""What the compiled CPU code is built from: vector lanes, and a program as flat arrays."""
