-- name: call_page_start
SELECT max(start) FROM call_page WHERE step = :step AND start <= :position;

-- name: call_page
SELECT data FROM call_page WHERE step = :step AND start = :start;

-- name: call_pages_of_batch
SELECT data FROM step JOIN call_page ON call_page.step = step.id WHERE batch = :batch;

-- name: insert_call_page
INSERT INTO call_page (step, start, data) VALUES (:step, :start, :data);

-- name: call_values
SELECT job_files.position, value, value_digest, value_size
  FROM job_files JOIN result ON result.id = job_files.result
 WHERE job_files.step = :step AND job_files.position >= :start AND job_files.position < :stop
   AND stands
 ORDER BY job_files.position;

-- name: results_with_dropped_values
SELECT id FROM result JOIN tombstone ON tombstone.digest = value_digest WHERE id IN (:values);

-- name: raised
SELECT raised FROM attempt WHERE step = :step AND position = :position AND id = :id;

-- name: save_raised
UPDATE attempt SET raised = :raised WHERE step = :step AND position = :position AND id = :id;
