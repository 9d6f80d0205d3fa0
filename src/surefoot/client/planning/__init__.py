"""From a workflow to a submission: list its items, fix its inputs and find its edges.

A one-line command is a workflow of one step. Every problem is noted, and all are raised together.
"""
