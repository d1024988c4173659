"""Runs, sweeps, grids and audits. Each composes the one loop and the one scorer."""
