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
CREATE INDEX job_by_error ON job (step, reason, code, error, position) WHERE state = 'failed';

-- The table of returns.

-- Tells whether a step has returned anything. A job that returns nothing has no entry. Queries
-- repeat the sum, which keeps SQLite from reading all of the step's attempts by the primary key.
CREATE INDEX attempt_with_returns ON attempt ((step + 0), position) WHERE returns IS NOT NULL;
