-- The user who submitted a step. With `--into`, that need not be the owner of the step's batch.
ALTER TABLE step ADD COLUMN submitter TEXT NOT NULL DEFAULT '';
-- A submission's request begins with the name of its user, except for a schedule's.
UPDATE step SET submitter = coalesce(
    (SELECT known.name
       FROM step_spec JOIN submission ON submission.id = step_spec.submission
       JOIN (SELECT owner AS name FROM token UNION SELECT '(owner)' UNION SELECT 'anonymous') AS known
         ON substr(request, 1, length(known.name) + 1) = known.name || '/'
      WHERE step_spec.step = step.id),
    (SELECT owner FROM batch WHERE batch.id = step.batch));
UPDATE usage
   SET owner = (SELECT submitter FROM step WHERE step.batch = usage.batch AND name = usage.step)
 WHERE EXISTS (SELECT 1 FROM step
                WHERE step.batch = usage.batch AND name = usage.step AND submitter <> usage.owner);

-- For a step that is `stopped`, the name of the step or group that was cancelled. It is empty if
-- the whole batch was.
ALTER TABLE step ADD COLUMN stopped_with TEXT NOT NULL DEFAULT '';
UPDATE step SET stopped_with = name WHERE stopped AND NOT EXISTS (
    SELECT 1 FROM history WHERE history.batch = step.batch AND event = 'cancel' AND history.step IS NULL);

-- The user who acted. NULL if Surefoot itself acted, or if the entry is from an older format.
ALTER TABLE history ADD COLUMN who TEXT;
ALTER TABLE node_event ADD COLUMN who TEXT;
ALTER TABLE pool_event ADD COLUMN who TEXT;
ALTER TABLE node ADD COLUMN drained_by TEXT;
ALTER TABLE node ADD COLUMN drained_at REAL;

-- The jobs that a command such as cancel changed: positions from start up to, but not including,
-- stop. `sequence` is the batch's, and is lower than that of the command's entry in `history`.
CREATE TABLE job_action (
    step     INTEGER NOT NULL REFERENCES step,
    sequence INTEGER NOT NULL,
    start    INTEGER NOT NULL,
    stop     INTEGER NOT NULL CHECK (0 <= start AND start < stop),
    action   TEXT NOT NULL,
    who      TEXT,
    at       REAL NOT NULL,
    PRIMARY KEY (step, sequence, start)
) WITHOUT ROWID;

-- The Unix account under which a user's jobs run, on nodes that run jobs as their submitter.
CREATE TABLE unix_account (
    user_name TEXT NOT NULL PRIMARY KEY,
    account   TEXT NOT NULL
) WITHOUT ROWID;

-- Tokens and single sign-on.

-- Selecting across batches.

-- The order of work, and GPU quotas.

-- How often a machine's owner has taken the machine back since the job's last checkpoint.
ALTER TABLE job ADD COLUMN evictions INTEGER NOT NULL DEFAULT 0;

-- Notifications.

