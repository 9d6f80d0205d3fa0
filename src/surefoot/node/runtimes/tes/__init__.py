"""Run a TES task on a node: `runtime` prepares the job, and `runner` is the job's program."""
