"""When a batch has something to report, to whom, and in which words."""
