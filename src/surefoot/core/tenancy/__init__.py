"""Projects' quotas, and the changes that admins make to them."""
