-- name: steps
SELECT step.*, settings AS encoded_settings, command FROM step JOIN step_spec ON step_spec.step = step.id
 WHERE batch = :batch ORDER BY id;

-- name: steps_named
-- A step, and those in the group of that name: '/' is the character after '.'.
SELECT step.*, settings AS encoded_settings, command FROM step JOIN step_spec ON step_spec.step = step.id
 WHERE batch = :batch AND name >= :name AND name < :name || '/'
   AND (name = :name OR name >= :name || '.')
 ORDER BY id;

-- name: step_id
SELECT id FROM step WHERE batch = :batch AND name = :name;

-- name: step
SELECT step.*, settings AS encoded_settings, command FROM step JOIN step_spec ON step_spec.step = step.id
 WHERE id = :step;

-- name: step_spec
SELECT submission, spec, batch, project FROM step_spec
  JOIN step ON step.id = step_spec.step JOIN batch ON batch.id = step.batch
 WHERE step = :step;

-- name: edges
SELECT edges FROM edge WHERE consumer = :step ORDER BY id;

-- name: item_page
SELECT data FROM item_page WHERE step = :step AND source = :source AND page = :page;

-- name: insert_step
INSERT INTO step (batch, name, submitter, total, waiting)
VALUES (:batch, :name, :submitter, :total, :total);

-- name: insert_step_spec
INSERT INTO step_spec (step, submission, command, settings, spec)
VALUES (:step, :submission, :command, :settings, :spec);

-- name: insert_edges
INSERT INTO edge (consumer, edges) VALUES (:step, :edges);

-- name: insert_item_page
INSERT INTO item_page (step, source, page, data) VALUES (:step, :source, :page, :data);

-- name: edges_of_batch
SELECT consumer, edges FROM step JOIN edge ON edge.consumer = step.id WHERE batch = :batch;
