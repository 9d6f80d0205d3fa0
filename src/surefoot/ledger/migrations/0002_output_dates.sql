-- Dates are nanoseconds since 1970. A job's outputs are dated no earlier than this.
ALTER TABLE job_files ADD COLUMN not_before_ns INTEGER NOT NULL DEFAULT 0;
ALTER TABLE published ADD COLUMN not_before_ns INTEGER NOT NULL DEFAULT 0;

-- The last batch to publish at this path. It may have taken an older batch's result from the cache.
ALTER TABLE published ADD COLUMN batch INTEGER NOT NULL DEFAULT 0;
UPDATE published SET batch = (SELECT batch FROM result WHERE result.id = published.result);

-- In a bucket, the ETag that each object had once it was written, by its declared path.
ALTER TABLE published ADD COLUMN etags BLOB;
