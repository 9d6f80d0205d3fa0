"""Solve, build, activate and remove conda environments, for clients, nodes and `gc` alike."""
