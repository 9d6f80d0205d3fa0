"""Turn a workflow into a submission: list its items, hash its inputs and find its edges.

A one-line command is a workflow with one step. Problems are collected and raised together.

Two terms are used throughout. A *dynamic step* (`spec.late`) has a glob that can be expanded only
after other steps have run. A *shape* is a path template as a glob pattern, with wildcards for the
values that are not known.
"""
