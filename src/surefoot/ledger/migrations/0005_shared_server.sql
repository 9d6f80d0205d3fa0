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

-- The ids that may be results which a batch made, or took from the cache.
CREATE VIEW batch_result (batch, result) AS
SELECT batch, attempt.id FROM step JOIN attempt ON attempt.step = step.id WHERE reason = 'succeeded'
 UNION ALL
SELECT batch, result FROM step JOIN job_files ON job_files.step = step.id WHERE result IS NOT NULL;

-- After a batch has moved, a job can have a result of another project. The job's own project then
-- has a reference of the kind `shared` to each of the result's objects. The holder is the result.
CREATE VIEW needed_share (digest, project, holder) AS
SELECT digest, batch.project, result.id
  FROM result JOIN job_files ON job_files.result = result.id JOIN step ON step.id = job_files.step
  JOIN batch ON batch.id = step.batch JOIN reference ON kind = 'result' AND holder = result.id
 WHERE batch.project <> result.project AND NOT hidden;

DROP VIEW stray_reference;
CREATE VIEW stray_reference AS
SELECT DISTINCT kind, holder FROM reference WHERE NOT CASE kind
    WHEN 'input' THEN EXISTS (SELECT 1 FROM batch WHERE id = holder)
    WHEN 'result' THEN EXISTS (SELECT 1 FROM result WHERE id = holder)
    WHEN 'shared' THEN EXISTS (SELECT 1 FROM result WHERE id = holder)
    WHEN 'checkpoint' THEN EXISTS (SELECT 1 FROM checkpoint WHERE id = holder)
    WHEN 'schedule' THEN EXISTS (SELECT 1 FROM schedule WHERE id = holder)
    ELSE kind = 'upload' END;

-- The Unix account under which a user's jobs run, on nodes that run jobs as their submitter.
CREATE TABLE unix_account (
    user_name TEXT NOT NULL PRIMARY KEY,
    account   TEXT NOT NULL
) WITHOUT ROWID;
-- Whether the job ran under its submitter's account. If so, its outputs are published under one too.
ALTER TABLE result ADD COLUMN ran_as_submitter BOOLEAN NOT NULL DEFAULT FALSE;

-- NULL for a token that does not expire.
ALTER TABLE token ADD COLUMN expires_at REAL;
-- 'browser' or 'login' for a token from single sign-on. NULL for a token that an admin created.
ALTER TABLE token ADD COLUMN sign_in TEXT;
-- Why the token was revoked, as its holder is told. NULL if an admin revoked it.
ALTER TABLE token ADD COLUMN revoked_because TEXT;
CREATE INDEX token_of_owner ON token (owner);

-- Binds a user's name to one person at an identity provider. gc keeps these rows, because batches
-- and Unix accounts refer to the name, and nobody else may get that name.
CREATE TABLE user_identity (
    name          TEXT NOT NULL PRIMARY KEY,
    issuer        TEXT NOT NULL,
    subject       TEXT NOT NULL,
    role          TEXT,  -- From the user's groups. NULL while the user is not signed in.
    confirmed_at  REAL,  -- When the provider last reported the groups. NULL together with role.
    refresh_token BLOB,  -- Encrypted like a secret.
    UNIQUE (issuer, subject)
) WITHOUT ROWID;

-- Memberships that come from a user's groups. They are kept apart from those in `member`, so that
-- a sign-in never changes what an admin did.
CREATE TABLE group_member (
    name    TEXT NOT NULL REFERENCES user_identity,
    project TEXT NOT NULL REFERENCES project,
    role    TEXT NOT NULL,
    PRIMARY KEY (name, project)
) WITHOUT ROWID;

-- When jobs failed or were cancelled, skipped or omitted: positions from start up to, but not
-- including, stop. A job that succeeds gets no row. A row stays when its jobs are run again, so only
-- a job's latest row counts, and only while the job is still in that state.
CREATE TABLE job_ending (
    step  INTEGER NOT NULL REFERENCES step,
    state TEXT NOT NULL,
    at    REAL NOT NULL,
    start INTEGER NOT NULL,
    stop  INTEGER NOT NULL CHECK (0 <= start AND start < stop),
    PRIMARY KEY (step, state, at, start)
) WITHOUT ROWID;
-- Older formats have no time for a job that ended without an attempt. Such a job gets the time of
-- the last event in its batch's history.
INSERT INTO job_ending (step, state, at, start, stop)
SELECT step, state,
       coalesce(at, (SELECT history.at FROM history WHERE history.batch = batch.id
                      ORDER BY history.sequence DESC LIMIT 1), submitted_at),
       start, stop
  FROM (SELECT step, state, position AS start, position + 1 AS stop,
               (SELECT ended_at FROM attempt
                 WHERE attempt.step = job.step AND attempt.position = job.position
                   AND attempt.reason = job.reason ORDER BY id DESC LIMIT 1) AS at
          FROM job WHERE state <> 'succeeded'
         UNION ALL
        SELECT step, state, start, stop, NULL FROM span) AS ended
  JOIN step ON step.id = ended.step JOIN batch ON batch.id = step.batch
 WHERE state IN ('failed', 'cancelled', 'skipped', 'omitted');
CREATE INDEX job_ending_by_time ON job_ending (state, at, step);
CREATE INDEX batch_by_ending ON batch (ended_at) WHERE ended_at IS NOT NULL;

-- The first job that a request such as retry has not reached, while it takes several rounds.
CREATE TABLE control_progress (
    batch    INTEGER NOT NULL REFERENCES batch,
    request  TEXT NOT NULL,
    step     INTEGER NOT NULL,
    position INTEGER NOT NULL,
    changed  INTEGER NOT NULL,
    PRIMARY KEY (batch, request)
) WITHOUT ROWID;

-- The ranges of a step's jobs that `set --first` chose. They do not overlap.
CREATE TABLE first_jobs (
    step  INTEGER NOT NULL REFERENCES step,
    stop  INTEGER NOT NULL,
    start INTEGER NOT NULL CHECK (0 <= start AND start < stop),
    PRIMARY KEY (step, stop)
) WITHOUT ROWID;

-- What orders the work of a project's users: 'user' for their fair share, or 'priority'.
ALTER TABLE project ADD COLUMN ordered_by TEXT NOT NULL DEFAULT 'user';

-- How often a machine's owner has taken the machine back since the job's last checkpoint.
ALTER TABLE job ADD COLUMN evictions INTEGER NOT NULL DEFAULT 0;

-- When the step's oldest ready job became ready. Older ledgers know only when it was submitted.
ALTER TABLE step ADD COLUMN ready_since REAL;
UPDATE step SET ready_since = (SELECT submitted_at FROM batch WHERE batch.id = step.batch)
 WHERE ready > 0;

-- Who has asked for notifications, and which events of a batch must not be reported again yet.
ALTER TABLE project ADD COLUMN notify BLOB;
ALTER TABLE batch ADD COLUMN notify BLOB;
ALTER TABLE batch ADD COLUMN notified TEXT NOT NULL DEFAULT '';

-- A message that has not been delivered. It is written in the same commit as its cause. `batch` is
-- no foreign key, because a destination that is down must not keep `gc` from removing the batch.
CREATE TABLE notification (
    id          INTEGER PRIMARY KEY,
    batch       INTEGER NOT NULL,
    event       TEXT NOT NULL,
    destination TEXT NOT NULL,  -- A name or a mail address, and never a URL.
    title       TEXT NOT NULL,
    body        TEXT NOT NULL,
    tone        TEXT NOT NULL,
    tries       INTEGER NOT NULL DEFAULT 0,
    failure     TEXT,
    is_given_up BOOLEAN NOT NULL DEFAULT FALSE
);
CREATE INDEX notification_of_batch ON notification (batch);

