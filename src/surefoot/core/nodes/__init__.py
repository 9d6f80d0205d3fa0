"""What happens to a node: joining, silence, quarantine, full disks and upgrades."""
