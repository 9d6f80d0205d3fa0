"""The expressions of `when`, `where` and `expr`, which are a small subset of Python's."""
