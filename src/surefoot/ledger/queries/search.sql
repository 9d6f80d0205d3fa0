-- name: search_batches
-- CROSS JOIN makes SQLite test the text first, and look up only the batches whose text matches.
SELECT found.batch, found.name, steps, commands
  FROM (SELECT batch, name, steps, commands,
               CASE :field WHEN 'name' THEN name
                           WHEN 'name_words' THEN name_words
                           WHEN 'steps' THEN name || ' ' || steps
                           ELSE name || ' ' || steps || ' ' || commands END AS searched
          FROM batch_text WHERE batch < :before AND batch >= :oldest) AS found
 CROSS JOIN batch
 WHERE searched LIKE :first ESCAPE '!' AND searched LIKE :second ESCAPE '!'
   AND searched LIKE :third ESCAPE '!'
   AND batch.id = found.batch AND NOT hidden
   AND (:in_every_project OR project IN (:values)) AND (:owner = '' OR owner = :owner)
   AND CASE :state
       WHEN '' THEN TRUE
       WHEN 'live' THEN ended_at IS NULL
       ELSE (:state = 'unsuccessful' OR ended_at IS NOT NULL)
            AND (:state = 'unsuccessful') = EXISTS (
                SELECT 1 FROM step
                 WHERE step.batch = batch.id AND failed + cancelled + skipped > 0) END
 ORDER BY found.batch DESC LIMIT :limit;

-- name: batch_text
SELECT batch, name, steps, commands FROM batch_text WHERE batch = :batch;

-- name: batches_without_text
SELECT batch FROM batch_text WHERE NOT is_filled ORDER BY batch LIMIT :limit;

-- name: steps_to_search
SELECT batch.id AS batch, batch.name AS batch_name, step.name, command
  FROM batch LEFT JOIN step ON step.batch = batch.id LEFT JOIN step_spec ON step_spec.step = step.id
 WHERE batch.id IN (:values) ORDER BY batch.id, step.id;

-- name: save_batch_text
INSERT INTO batch_text (batch, name, name_words, steps, commands, is_filled)
VALUES (:batch, :name, :name_words, :steps, :commands, TRUE)
    ON CONFLICT (batch) DO UPDATE
   SET name = excluded.name, name_words = excluded.name_words, steps = excluded.steps,
       commands = excluded.commands, is_filled = TRUE;
