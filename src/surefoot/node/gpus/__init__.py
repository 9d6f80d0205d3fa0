"""Find the GPUs that a node was given, and tell each job which of them it may use."""
