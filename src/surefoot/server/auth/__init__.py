"""Authentication, permissions and projects' secrets."""
