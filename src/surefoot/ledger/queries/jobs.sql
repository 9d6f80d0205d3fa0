-- A query on jobs that have not succeeded says so in those words, and bounds state and position as
-- a pair, so that it uses their index.

-- name: first_jobs
SELECT step, start, stop FROM step JOIN first_jobs ON first_jobs.step = step.id
 WHERE batch = :batch AND step.id >= :from_step ORDER BY step, stop;

-- name: spans
-- Spans do not overlap, so the first that reaches `stop` is the last that must be read.
SELECT * FROM span
 WHERE step = :step AND stop > :start AND start < :stop
   AND stop <= coalesce((SELECT min(stop) FROM span WHERE step = :step AND stop >= :stop), :stop)
 ORDER BY stop;

-- name: jobs
SELECT * FROM job WHERE step = :step AND position >= :start AND position < :stop
 ORDER BY position LIMIT :limit;

-- name: count_jobs
SELECT state, reason, count(*) AS count FROM job
 WHERE step = :step AND position >= :start AND position < :stop GROUP BY state, reason;

-- name: succeeded_jobs
SELECT * FROM job
 WHERE step = :step AND position >= :start AND position < :stop AND state = 'succeeded'
 ORDER BY position LIMIT :limit;

-- name: jobs_in_state
SELECT * FROM job
 WHERE step = :step AND state <> 'succeeded'
   AND (state, position) >= (:state, :start) AND (state, position) < (:state, :stop)
 ORDER BY state, position LIMIT :limit;

-- name: positions_in_state
SELECT position FROM job WHERE step = :step AND state <> 'succeeded' AND state = :state
 ORDER BY position;

-- name: positions_with_status
SELECT position FROM job
 WHERE step = :step AND state <> 'succeeded' AND state = :state AND reason = :reason
   AND position >= :start AND position < :stop
 ORDER BY position;

-- name: jobs_with_output_since
SELECT * FROM job
 WHERE step = :step AND output_sequence > :sequence AND output_sequence IS NOT NULL
   AND position + 0 >= :start AND position + 0 < :stop  -- The sums keep the planner off the key.
 ORDER BY output_sequence LIMIT :limit;

-- name: printed_positions
SELECT position FROM job WHERE step = :step AND output_sequence IS NOT NULL
 ORDER BY output_sequence LIMIT :limit;

-- name: first_printed_positions
SELECT position FROM job
 WHERE step = :step AND position >= :start AND position < :stop AND output_sequence + 0 > 0
 ORDER BY position LIMIT :limit;

-- name: jobs_that_may_have_output
SELECT * FROM job
 WHERE step = :step AND position >= :start AND position < :stop
   AND (output_sequence + 0 > 0 OR state IN ('waiting', 'ready', 'running'))
 ORDER BY position LIMIT :limit;

-- name: causes
SELECT reason, code, error, count(*) AS count, min(position) AS example FROM job
 WHERE step = :step AND state <> 'succeeded'
   AND (state, position) >= (:state, :start) AND (state, position) < (:state, :stop)
 GROUP BY reason, code, error ORDER BY example;

-- name: causes_of_failure
-- This reads all of the step's failures, but from an index that has them already grouped.
SELECT reason, code, error, count(*) AS count, min(position) AS example FROM job
 WHERE step = :step AND state = 'failed'
   AND position + 0 >= :start AND position + 0 < :stop  -- The sums keep the planner off the key.
 GROUP BY reason, code, error ORDER BY example;

-- name: positions_with_cause
-- A code or an error of -1 matches every job.
SELECT position FROM job
 WHERE step = :step AND state <> 'succeeded'
   AND (state, position) >= (:state, :start) AND (state, position) < (:state, :stop)
   AND reason = :reason AND CAST(:code AS BIGINT) IN (-1, coalesce(code, 0))
   AND CAST(:error AS BIGINT) IN (-1, error)
 ORDER BY state, position;

-- name: count_in_cells
SELECT (position - :start) / :size AS cell, count(*) AS count FROM job
 WHERE step = :step AND state <> 'succeeded'
   AND (state, position) >= (:state, :start) AND (state, position) < (:state, :stop)
 GROUP BY 1;

-- name: count_omitted
SELECT state, reason, sum(jobs) AS count FROM (
    SELECT state, reason,
           CASE WHEN stop < :stop THEN stop ELSE :stop END
           - CASE WHEN start > :start THEN start ELSE :start END AS jobs
      FROM span WHERE step = :step AND state = 'omitted' AND stop > :start AND start < :stop
    UNION ALL
    SELECT state, reason, 1 FROM job
     WHERE step = :step AND state <> 'succeeded'
       AND (state, position) >= ('omitted', :start) AND (state, position) < ('omitted', :stop)
) AS omitted GROUP BY state, reason ORDER BY reason;

-- name: count_vacant
SELECT coalesce(sum(stop - start), 0) AS count FROM span
 WHERE step = :step AND state = 'omitted' AND reason IN ('no_rows', 'item_not_made', 'no_items');
