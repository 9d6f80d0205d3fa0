"""The `surefoot` command. Each module holds a few commands and is imported only when needed."""
