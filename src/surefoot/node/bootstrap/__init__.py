"""The start-up steps and health checks of a node that a pool has launched."""
