"""What runs on a node: the agent, which talks to the server, and the keeper, which runs jobs."""
