"""One module a solver, each with `solve(task) -> Result`. Importing one imports its solver."""
