-- name: job_figures
-- A job's returns are those that `job_queries.job_view` gives it, apart from a result's.
SELECT job.position, job.state, job.reason, job.attempts, latest.node, latest.exit_code,
       latest.started_at, latest.ended_at, latest.cpu_seconds, latest.peak_memory_bytes,
       CASE WHEN job.accepted_attempt = latest.id THEN latest.returns
            WHEN job.accepted_attempt IS NOT NULL THEN
                 (SELECT returns FROM attempt
                   WHERE step = job.step AND position = job.position AND id = job.accepted_attempt)
            WHEN (job.state = 'running' OR job.reason IN ('omitted', 'cancelled', 'skipped'))
                 AND coalesce(latest.reason, '') <> 'succeeded' THEN latest.returns
       END AS returns
  FROM job LEFT JOIN attempt AS latest
    ON latest.step = job.step AND latest.position = job.position
   AND latest.id = (SELECT max(id) FROM attempt WHERE step = job.step AND position = job.position)
 WHERE job.step = :step AND job.position >= :start AND job.position < :stop
   AND :state IN ('', job.state)
 ORDER BY job.position LIMIT :limit;

-- name: steps_with_returns
-- A cached job has no attempt. No index finds its returns, so only a step's first results are read.
SELECT id FROM step
 WHERE batch = :batch AND id >= :first AND id <= :last
   AND (EXISTS (SELECT 1 FROM attempt WHERE attempt.step + 0 = step.id + 0 AND returns IS NOT NULL)
        OR cached > 0 AND EXISTS (
           SELECT 1 FROM job_files JOIN result ON result.id = job_files.result
            WHERE job_files.step = step.id AND job_files.position < :results
              AND result.returns IS NOT NULL));

-- name: first_returns_of_attempts
SELECT returns FROM attempt WHERE step + 0 = :step AND returns IS NOT NULL
 ORDER BY position LIMIT :limit;

-- name: first_returns_of_results
SELECT result.returns FROM job_files JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND result.returns IS NOT NULL
 ORDER BY job_files.position LIMIT :limit;

-- name: returns_of_running_jobs
SELECT job.position, attempt.started_at, attempt.returns
  FROM job JOIN attempt
    ON attempt.step = job.step AND attempt.position = job.position AND id = current_attempt
 WHERE job.step = :step AND state <> 'succeeded'
   AND (state, job.position) >= ('running', :start) AND (state, job.position) < ('running', :stop)
 ORDER BY state, job.position LIMIT :limit;
