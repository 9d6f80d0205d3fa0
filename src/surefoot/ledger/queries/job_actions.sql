-- name: job_actions_of_step
SELECT * FROM job_action WHERE step = :step AND start < :stop AND stop > :start
 ORDER BY sequence, start;

-- name: job_actions_of_batch
SELECT job_action.* FROM step JOIN job_action ON job_action.step = step.id WHERE batch = :batch
 ORDER BY sequence, start;
