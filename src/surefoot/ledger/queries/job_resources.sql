-- name: job_resources
SELECT position, fields FROM job_resources WHERE step = :step AND position = :position;

-- name: resources_of_unfinished_jobs
SELECT job.position, fields
  FROM job JOIN job_resources
    ON job_resources.step = job.step AND job_resources.position = job.position
 WHERE job.step = :step AND state <> 'succeeded' AND state IN ('waiting', 'ready', 'running');

-- name: save_job_resources
INSERT INTO job_resources (step, position, fields) VALUES (:step, :position, :fields)
    ON CONFLICT (step, position) DO UPDATE SET fields = excluded.fields;
