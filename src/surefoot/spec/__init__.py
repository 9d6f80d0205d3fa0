"""What users write, checked and frozen: ranges, sheets, templates, units and settings."""
