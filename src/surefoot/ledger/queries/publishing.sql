-- name: unpublished_positions
SELECT position FROM job_files WHERE step = :step AND owed + 0 > 0;

-- name: count_unpublished
SELECT count(owed) AS count FROM job_files
 WHERE step = :step AND position >= :start AND position < :stop;

-- name: failed_to_publish
SELECT position FROM job
 WHERE step = :step AND state <> 'succeeded' AND reason = 'publish_failed'
   AND (state, position) >= ('failed', :start) AND (state, position) < ('failed', :stop)
UNION ALL
SELECT start FROM span
 WHERE step = :step AND state = 'failed' AND reason = 'publish_failed'
   AND stop > :start AND start < :stop
 LIMIT 1;

-- name: unpublished_results
SELECT owed AS publish_order, job_files.step, job_files.position, result.id AS result, files, miss,
       is_inner AS is_intermediate, not_before_ns, ran_as_submitter
  FROM job_files JOIN result ON result.id = job_files.result
 WHERE owed IS NOT NULL AND (SELECT batch FROM step WHERE id = job_files.step) = :batch
 ORDER BY owed LIMIT :limit;

-- name: results_after
SELECT taken AS publish_order, step, position, result, is_inner AS is_intermediate, not_before_ns
  FROM step JOIN job_files ON job_files.step = step.id
 WHERE batch = :batch AND stands AND taken > :publish_order ORDER BY taken LIMIT :limit;

-- name: remove_from_publish_queue
-- If no row changes, the job was reopened while its outputs were being published.
UPDATE job_files SET owed = NULL WHERE owed = :publish_order;

-- name: published
SELECT * FROM published WHERE path = :path AND NOT is_withheld;

-- name: published_among
SELECT * FROM published WHERE path IN (:values);

-- name: first_published
SELECT path FROM published WHERE path >= :low AND path < :high LIMIT 1;

-- name: published_by_newer
-- The outputs that a batch has yet to publish, where a later batch has published since.
SELECT published.path, published.root, published.batch, count(*) OVER () AS count
  FROM output JOIN published ON published.path = output.path
  LEFT JOIN job_files ON job_files.step = output.step AND job_files.position = output.position
 WHERE output.batch = :batch AND published.batch > :batch AND NOT is_withheld
   AND (job_files.step IS NULL OR NOT job_files.stands OR job_files.owed IS NOT NULL)
 ORDER BY published.path LIMIT 1;

-- name: outputs_published_by_newer
-- All of a batch's outputs at which a later batch has published, whatever the state of their jobs.
SELECT output.step, output.position, published.path, published.root, published.batch
  FROM output JOIN published ON published.path = output.path
 WHERE output.batch = :batch AND published.batch > :batch AND NOT is_withheld
 ORDER BY published.path;

-- name: save_published
INSERT INTO published (path, result, root, batch, not_before_ns, etags, is_withheld)
VALUES (:path, :result, :root, :batch, :not_before_ns, :etags, :is_withheld)
    ON CONFLICT (path) DO UPDATE
   SET result = excluded.result, root = excluded.root, batch = excluded.batch,
       not_before_ns = excluded.not_before_ns, etags = excluded.etags,
       is_withheld = excluded.is_withheld;

-- name: save_cids
UPDATE job_files SET cids = :cids WHERE owed = :publish_order;
