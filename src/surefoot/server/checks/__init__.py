"""The checks that `doctor` makes. `run.py` lists them, and says how to add one."""
