"""The agent's work for attempts that declare files: stage, collect, publish and clear away."""
