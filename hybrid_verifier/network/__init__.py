"""Networks, and the one program that every architecture unrolls into."""
