"""All that `verified` trusts beyond the program itself. docs/trust.md is its guide."""
