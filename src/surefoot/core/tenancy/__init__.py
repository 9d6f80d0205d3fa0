"""How capacity is shared: projects' quotas, fairness between batches, and admins' changes."""
