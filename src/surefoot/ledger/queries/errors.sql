-- name: errors_of_step
SELECT step, id, pattern, title FROM step_error WHERE step = :step ORDER BY id;

-- name: errors_in_batch
SELECT step, step_error.id, pattern, title FROM step JOIN step_error ON step_error.step = step.id
 WHERE batch = :batch AND step_error.id = :id;

-- name: error_of_job
SELECT job.step, id, pattern, title
  FROM job JOIN step_error ON step_error.step = job.step AND step_error.id = job.error
 WHERE job.step = :step AND position = :position AND state = 'failed';

-- name: save_error
INSERT INTO step_error (step, id, pattern, title) VALUES (:step, :id, :pattern, :title)
    ON CONFLICT (step, id) DO UPDATE SET pattern = excluded.pattern, title = excluded.title;

-- name: delete_error
DELETE FROM step_error WHERE step = :step AND id = :id;

-- name: save_error_of_job
-- No row changed means that the job was retried in the same round in which it failed.
UPDATE job SET error = :error
 WHERE step = :step AND position = :position AND accepted_attempt = :attempt;

-- name: replace_error_of_jobs
UPDATE job SET error = :new WHERE step = :step AND state = 'failed' AND error = :old;
