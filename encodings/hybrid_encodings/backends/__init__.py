"""One module a solver, with `solve(task)`. Only a solver's own process imports it."""
