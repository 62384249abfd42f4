"""Solvers that minimize an `Objective`.

Each starts from `state.iterate`, and records every iteration in that `SolverState`.
"""
