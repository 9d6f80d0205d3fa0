"""The states, reason codes and messages that clients, the server and agents exchange."""
