-- name: attempts
-- An attempt that has neither started nor ended is only a place in a node's queue.
SELECT * FROM attempt
 WHERE step = :step AND position >= :start AND position < :stop
   AND (started_at IS NOT NULL OR reason IS NOT NULL)
 ORDER BY position, id;

-- name: attempt
SELECT * FROM attempt WHERE step = :step AND position = :position AND id = :id;

-- name: attempts_in_order
SELECT * FROM (
    SELECT started_sequence AS sequence, attempt.* FROM attempt
     WHERE step = :step AND position >= :start AND position < :stop AND started_at IS NOT NULL
     UNION ALL
    SELECT ended_sequence, attempt.* FROM attempt
     WHERE step = :step AND position >= :start AND position < :stop AND reason IS NOT NULL
) AS moments ORDER BY sequence;

-- name: log_size
SELECT max(stop) AS size FROM log_chunk
 WHERE batch = :batch AND attempt = :attempt AND stream = :stream;

-- name: accepted_logs
SELECT job.position, attempt.id AS attempt, dropped_log_bytes,
       (SELECT max(stop) FROM log_chunk
         WHERE log_chunk.batch = :batch AND log_chunk.attempt = attempt.id AND stream = :stream) AS size
  FROM job JOIN attempt
    ON attempt.step = job.step AND attempt.position = job.position AND attempt.id = accepted_attempt
 WHERE job.step = :step AND job.position IN (:values) AND state = 'succeeded';

-- name: log_chunks
SELECT * FROM log_chunk
 WHERE batch = :batch AND attempt = :attempt AND stream = :stream AND stop > :start ORDER BY stop;

-- name: insert_log_chunk
INSERT INTO log_chunk (attempt, stream, stop, length, batch, segment, segment_offset)
VALUES (:attempt, :stream, :stop, :length, :batch, :segment, :segment_offset)
    ON CONFLICT (batch, attempt, stream, stop) DO NOTHING;

-- name: attempted_positions
SELECT (SELECT min(position) FROM attempt
         WHERE step = :step AND position >= :start AND position < :stop) AS first,
       (SELECT max(position) FROM attempt
         WHERE step = :step AND position >= :start AND position < :stop) AS last;

-- name: spaced_attempts
WITH RECURSIVE chosen (at) AS (
    SELECT CAST(:start AS BIGINT)
     UNION ALL
    SELECT at + :size FROM chosen WHERE at + :size < :stop)
SELECT position, id, node, started_at, ended_at, reason, cpu_seconds, peak_memory_bytes,
       peak_memory_is_bound
  FROM chosen CROSS JOIN attempt
 WHERE step = :step AND position = at AND started_at IS NOT NULL LIMIT :limit;

-- name: attempts_of_first_in_state
SELECT attempt.position, id, node, started_at, ended_at, reason, cpu_seconds, peak_memory_bytes,
       peak_memory_is_bound
  FROM (SELECT position FROM job
         WHERE step = :step AND state <> 'succeeded'
           AND (state, position) >= (:state, :start) AND (state, position) < (:state, :stop)
         ORDER BY state, position LIMIT :limit) AS chosen CROSS JOIN attempt
 WHERE step = :step AND attempt.position = chosen.position AND started_at IS NOT NULL;

-- name: save_trace
UPDATE attempt SET trace = :trace WHERE step = :step AND position = :position AND id = :id;

-- name: save_returns
UPDATE attempt SET returns = :returns WHERE step = :step AND position = :position AND id = :id;
