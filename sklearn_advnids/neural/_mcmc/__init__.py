"""Hamiltonian Monte Carlo for any log density. Nothing here knows of networks."""
