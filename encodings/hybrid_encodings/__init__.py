"""A leaf of the search as MILP or SMT, and the solvers that decide it."""
