"""Decide what a job in a sandbox sees, and describe that to bubblewrap."""
