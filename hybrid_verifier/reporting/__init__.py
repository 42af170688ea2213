"""A folder of results as one page, a spreadsheet and an array of counterexamples."""
