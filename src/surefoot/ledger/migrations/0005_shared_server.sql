-- The user who submitted a step. With `--into`, that need not be the owner of the step's batch.
ALTER TABLE step ADD COLUMN submitter TEXT NOT NULL DEFAULT '';
UPDATE step SET submitter = (SELECT owner FROM batch WHERE batch.id = step.batch);

-- The user who acted. NULL if Surefoot itself acted, or if the entry is from an older format.
ALTER TABLE history ADD COLUMN who TEXT;

-- Unix accounts.

-- Tokens and single sign-on.

-- Selecting across batches.

-- The order of work, and GPU quotas.

-- How often a machine's owner has taken the machine back since the job's last checkpoint.
ALTER TABLE job ADD COLUMN evictions INTEGER NOT NULL DEFAULT 0;

-- Notifications.

