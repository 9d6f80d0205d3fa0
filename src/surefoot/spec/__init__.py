"""Parse and validate what users write: workflows, ranges, sheets, templates and settings."""
