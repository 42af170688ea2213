"""All that `verified` trusts beyond the program itself."""
