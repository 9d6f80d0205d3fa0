"""Jobs and files as Python objects, and how they become the steps of a workflow.

`graph` holds what a script has built. `jobs` and `files` are its public faces. When the batch is
planned, `chosen_paths` gives every job a folder, and `lowering` makes one step of each set of like
jobs.

A new kind of job is a subclass of `graph.Task`. Everything else treats all tasks alike.
"""
