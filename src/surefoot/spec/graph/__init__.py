"""From steps to a graph of jobs. A client does this at submission; a server, for late steps."""
