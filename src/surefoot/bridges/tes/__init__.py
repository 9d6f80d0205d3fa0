"""The GA4GH Task Execution Service (TES) 1.1 API.

Each task is a batch of one job, which `runner` executes on a node.
"""
