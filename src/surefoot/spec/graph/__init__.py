"""Build the graph of jobs from a batch's steps.

The client does this at submission, and the server does it for dynamic steps.
"""
