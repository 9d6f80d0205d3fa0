"""The GA4GH Task Execution Service (TES) 1.1 API.

Each task is a batch of one job, which `node.runtimes.tes` runs on a node.
"""
