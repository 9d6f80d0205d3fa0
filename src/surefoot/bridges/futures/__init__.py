"""Implements `surefoot.Executor`. Only the client and the jobs unpickle data, never the server."""
