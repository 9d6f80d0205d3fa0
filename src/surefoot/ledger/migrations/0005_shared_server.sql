-- Who did what.

-- Unix accounts.

-- Tokens and single sign-on.

-- Selecting across batches.

-- The order of work, and GPU quotas.

-- Workstations.

-- Notifications.

