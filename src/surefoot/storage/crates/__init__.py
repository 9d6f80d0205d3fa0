"""A batch as an RO-Crate. The client writes one to a directory, and the server to a ZIP file."""
