"""Run a job's command in a container."""
