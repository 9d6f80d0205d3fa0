"""Calculate what attempts and nodes cost, enforce budgets, and suggest resource requests."""
