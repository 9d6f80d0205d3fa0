"""What happens to a node: joining, silence, full disks, refunds and upgrades."""
