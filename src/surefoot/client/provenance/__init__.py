"""Use the provenance records beside a user's files: to skip work, to explain a file, to export."""
