"""Who a caller is, what they may see and do, and projects' secrets."""
