"""Judge whether nodes and pools work, from how their jobs and launches turn out."""
