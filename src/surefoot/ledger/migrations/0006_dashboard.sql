-- Failures grouped by what went wrong.

-- The kinds of error message with which a step's jobs have failed. Each text is a list of pieces,
-- one on each line. The pattern decides which messages belong together, and the title keeps every
-- piece that all of those messages share.
CREATE TABLE step_error (
    step    INTEGER NOT NULL REFERENCES step,
    id      INTEGER NOT NULL,
    pattern TEXT NOT NULL,
    title   TEXT NOT NULL,
    PRIMARY KEY (step, id)
) WITHOUT ROWID;

-- A failed job's row in `step_error`. It is 0 if the job gave no message, or failed under an older
-- format. Such jobs are grouped by their reason and their code alone.
ALTER TABLE job ADD COLUMN error INTEGER NOT NULL DEFAULT 0;
DROP INDEX job_not_succeeded;
CREATE INDEX job_not_succeeded ON job (step, state, position, reason, code, error)
 WHERE state <> 'succeeded';
-- Without `state` among its columns, SQLite would read each job's row as well.
CREATE INDEX job_by_error ON job (step, state, reason, code, error, position) WHERE state = 'failed';

-- The table of returns.

-- Tells whether a step has returned anything. A job that returns nothing has no entry. Queries
-- repeat the sum, which keeps SQLite from reading all of the step's attempts by the primary key.
CREATE INDEX attempt_with_returns ON attempt ((step + 0), position) WHERE returns IS NOT NULL;

-- Forms

-- A registered workflow's name is unique only within its project.
CREATE TABLE registered_workflow (
    project       TEXT NOT NULL,
    name          TEXT NOT NULL,
    registration  BLOB NOT NULL,
    registered_by TEXT NOT NULL,
    registered_at REAL NOT NULL,
    -- True if the form is older than this format. Its users expect the outputs where they were.
    keeps_destination BOOLEAN NOT NULL,
    PRIMARY KEY (project, name)
);
INSERT INTO registered_workflow
SELECT project, name, registration, registered_by, registered_at, TRUE FROM workflow;
DROP TABLE workflow;

-- The form and the values that made a batch. The form may have been deleted since.
CREATE TABLE form_run (
    batch       INTEGER PRIMARY KEY REFERENCES batch,
    project     TEXT NOT NULL,  -- The form's project, even if the batch has moved.
    workflow    TEXT NOT NULL,
    path        BLOB NOT NULL,
    destination BLOB NOT NULL,
    params      BLOB NOT NULL,
    warnings    BLOB NOT NULL
);
CREATE INDEX form_run_destination ON form_run (destination, batch);

-- A checksum of what was asked for, so that an idempotency key cannot stand for two requests.
ALTER TABLE submission ADD COLUMN checksum TEXT;

-- Searching for batches.

-- A batch's text, with no case and no accents. `steps` and `commands` hold each word once.
CREATE TABLE batch_text (
    batch      INTEGER PRIMARY KEY REFERENCES batch,
    name       TEXT NOT NULL,
    name_words TEXT NOT NULL,  -- The name without punctuation, with a space around every word.
    steps      TEXT NOT NULL,
    commands   TEXT NOT NULL,
    is_filled  BOOLEAN NOT NULL
);
-- SQL cannot remove accents, so the server fills in these rows before it answers any request.
INSERT INTO batch_text SELECT id, '', '', '', '', FALSE FROM batch;
CREATE INDEX batch_text_to_fill ON batch_text (batch) WHERE NOT is_filled;

-- The time for which a batch ran.

-- A batch is idle while it has ended, or is paused with no job running. `idle_seconds` adds up the
-- idle periods that are over. `idle_since` may be NULL in a batch that has been idle since it ended.
ALTER TABLE batch ADD COLUMN idle_since REAL;
ALTER TABLE batch ADD COLUMN idle_seconds REAL NOT NULL DEFAULT 0;

-- The idle periods that are long enough to be worth cutting out of a timeline.
CREATE TABLE idle_period (
    batch INTEGER NOT NULL REFERENCES batch,
    id    INTEGER NOT NULL,
    start REAL NOT NULL,
    stop  REAL NOT NULL,
    PRIMARY KEY (batch, id)
) WITHOUT ROWID;

-- For older batches, replay the history and the attempts in order. An idle period begins when the
-- batch ends, or when the whole batch is paused and its last attempt has ended. It lasts until the
-- next of these events.
CREATE TABLE past_idle_period (batch INTEGER, id INTEGER, start REAL, stop REAL);
INSERT INTO past_idle_period
WITH interrupted AS (
    SELECT DISTINCT batch FROM history JOIN batch ON batch.id = history.batch
     WHERE event = 'pause' OR (event = 'ended' AND (ended_at IS NULL OR at <> ended_at))
), happened AS (
    SELECT batch, sequence, at, event, 0 AS attempts_started
      FROM interrupted JOIN history USING (batch)
     WHERE event IN ('ended', 'submitted', 'retry', 'redo', 'omit', 'resume')
        OR (event = 'pause' AND NOT EXISTS (SELECT 1 FROM step WHERE step.batch = history.batch
                                               AND step.id <> history.step))
     UNION ALL
    SELECT batch, started_sequence, started_at, 'attempt', 1
      FROM interrupted JOIN step USING (batch) JOIN attempt ON attempt.step = step.id
     WHERE started_sequence IS NOT NULL
     UNION ALL
    SELECT batch, ended_sequence, ended_at, 'attempt', -1
      FROM interrupted JOIN step USING (batch) JOIN attempt ON attempt.step = step.id
     WHERE started_sequence IS NOT NULL AND ended_sequence IS NOT NULL
), replayed AS (
    SELECT batch, sequence, at, event,
           lead(at) OVER (PARTITION BY batch ORDER BY sequence) AS next_at,
           sum(attempts_started) OVER (PARTITION BY batch ORDER BY sequence) AS running,
           max(CASE WHEN event = 'pause' THEN sequence ELSE 0 END)
               OVER (PARTITION BY batch ORDER BY sequence) AS last_pause,
           -- The pause of a group looks like that of the batch, until another attempt starts.
           max(CASE WHEN event IN ('ended', 'submitted', 'resume') OR attempts_started = 1
                    THEN sequence ELSE 0 END)
               OVER (PARTITION BY batch ORDER BY sequence) AS last_end_of_pause
      FROM happened
)
SELECT batch, sequence, at, next_at FROM replayed
 WHERE event = 'ended' OR (last_pause > last_end_of_pause AND running = 0);
CREATE INDEX past_idle_period_of_batch ON past_idle_period (batch);
-- A command that reopened nothing can follow the batch's last end.
DELETE FROM past_idle_period
 WHERE stop <= start OR start >= (SELECT ended_at FROM batch WHERE batch.id = past_idle_period.batch);
UPDATE batch
   SET idle_seconds = (SELECT coalesce(sum(stop - start), 0) FROM past_idle_period
                        WHERE past_idle_period.batch = batch.id),
       idle_since = (SELECT max(start) FROM past_idle_period
                      WHERE past_idle_period.batch = batch.id AND stop IS NULL
                        AND NOT EXISTS (SELECT 1 FROM step WHERE step.batch = batch.id
                                           AND NOT paused AND waiting + ready + running > 0))
 WHERE id IN (SELECT batch FROM past_idle_period);
INSERT INTO idle_period SELECT * FROM past_idle_period WHERE stop - start >= 1;
DROP TABLE past_idle_period;
