"""Find the exact packages of a submission's conda environments, and keep them in a lock file."""
