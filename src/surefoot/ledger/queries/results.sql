-- name: job_files
SELECT result, result.job AS made_by, owed AS publish_order, miss, forced, evidence, cids, next_key,
       result.returns
  FROM job_files LEFT JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position = :position;

-- name: current_results
SELECT position, result, not_before_ns FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop AND stands
 ORDER BY position LIMIT :limit;

-- name: result_files
SELECT files FROM result WHERE id = :id;

-- name: misses
SELECT position FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop AND miss IS NOT NULL
 ORDER BY position LIMIT :limit;

-- name: result
SELECT id, project, batch, step, position, job, command, recipe FROM result WHERE id = :id;

-- name: job_records
SELECT job_files.position, result, miss, forced, evidence, result.key
  FROM job_files LEFT JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position IN (:values);

-- name: cache_entries
SELECT key, result FROM cache_entry WHERE project = :project AND key IN (:values);

-- name: results_to_compare
SELECT id, project, batch, step, position, job, command, recipe FROM result WHERE id IN (:values);

-- name: insert_result
-- A call that is not cached has no key, and so no row in `job_files` yet.
INSERT INTO result (id, project, batch, step, position, job, key, files, command, recipe, returns,
                    value, value_digest, value_size, ran_as_submitter)
SELECT :id, :project, :batch, :step, :position, :job, coalesce(next_key, ''), :files,
       coalesce(next_command, ''), coalesce(next_recipe, :no_recipe), :returns,
       :value, :value_digest, :value_size, :ran_as_submitter
  FROM step LEFT JOIN job_files ON job_files.step = step.id AND position = :position
 WHERE step.id = :step;

-- name: save_cache_entry
INSERT INTO cache_entry (project, key, result) SELECT :project, key, id FROM result WHERE id = :id
    ON CONFLICT (project, key) DO UPDATE SET result = excluded.result;

-- name: delete_cache_entry
DELETE FROM cache_entry WHERE project = :project AND key = (SELECT key FROM result WHERE id = :id)
   AND result = :id;

-- name: save_hit
INSERT INTO job_files (step, position, result, stands, owed, taken, is_inner, not_before_ns)
VALUES (:step, :position, :result, TRUE, :publish_order, :publish_order, :is_intermediate, :not_before_ns)
    ON CONFLICT (step, position) DO UPDATE
   SET result = excluded.result, stands = TRUE, owed = excluded.owed, taken = excluded.taken,
       is_inner = excluded.is_inner, not_before_ns = excluded.not_before_ns, miss = NULL, evidence = NULL;

-- name: save_miss
INSERT INTO job_files (step, position, miss, evidence, next_key, next_command, next_recipe, not_before_ns)
VALUES (:step, :position, :miss, :evidence, :key, :command, :recipe, :not_before_ns)
    ON CONFLICT (step, position) DO UPDATE
   SET miss = excluded.miss, evidence = excluded.evidence, next_key = excluded.next_key,
       next_command = excluded.next_command, next_recipe = excluded.next_recipe,
       not_before_ns = excluded.not_before_ns;

-- name: save_job_result
INSERT INTO job_files (step, position, result, stands, owed, taken)
VALUES (:step, :position, :id, :stands, :publish_order, :publish_order)
    ON CONFLICT (step, position) DO UPDATE
   SET result = excluded.result, stands = excluded.stands, owed = excluded.owed,
       taken = excluded.taken, forced = FALSE, next_key = NULL, next_command = NULL,
       next_recipe = NULL;

-- name: save_job_evidence
INSERT INTO job_files (step, position, evidence) VALUES (:step, :position, :evidence)
    ON CONFLICT (step, position) DO UPDATE SET miss = NULL, evidence = excluded.evidence;

-- name: withdraw_results
UPDATE job_files SET stands = FALSE, owed = NULL
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: force_jobs
UPDATE job_files SET forced = TRUE, miss = :miss, evidence = :evidence
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: project_of_result
SELECT project FROM result WHERE id = :id;

-- name: returns_of_results
-- The result of a job whose outputs could not be published still stands, but the job has failed.
SELECT job_files.position, result.returns
  FROM job_files JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position >= :start AND job_files.position < :stop
   AND stands AND 'succeeded' = coalesce(
       (SELECT state FROM job WHERE job.step = :step AND job.position = job_files.position),
       (SELECT state FROM span WHERE span.step = :step AND span.stop > job_files.position
         ORDER BY span.stop LIMIT 1));

-- name: returns_of_accepted_attempts
SELECT job.position, attempt.returns
  FROM job JOIN attempt
    ON attempt.step = job.step AND attempt.position = job.position AND id = accepted_attempt
 WHERE job.step = :step AND job.position >= :start AND job.position < :stop
   AND state = 'succeeded';

-- name: current_results_with_files
SELECT job_files.position, result, not_before_ns, files
  FROM job_files JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position >= :start AND job_files.position < :stop
   AND stands
 ORDER BY job_files.position LIMIT :limit;
