-- name: schedules
SELECT id, project, name, owner, rule, progress FROM schedule ORDER BY id;

-- name: save_schedule
INSERT INTO schedule (id, project, name, owner, role, is_foreign, rule, progress, inputs)
VALUES (:id, :project, :name, :owner, :role, :is_foreign, :rule, :progress, :inputs)
    ON CONFLICT (id) DO UPDATE
   SET owner = excluded.owner, role = excluded.role, is_foreign = excluded.is_foreign,
       rule = excluded.rule, progress = excluded.progress, inputs = excluded.inputs;

-- name: save_schedule_submission
INSERT INTO schedule_submission (schedule, lines) VALUES (:id, :lines)
    ON CONFLICT (schedule) DO UPDATE SET lines = excluded.lines;

-- name: save_schedule_progress
UPDATE schedule SET progress = :progress WHERE id = :id;

-- name: schedule_submission
SELECT role, is_foreign, lines FROM schedule JOIN schedule_submission ON schedule = id WHERE id = :id;

-- name: delete_schedule_submission
DELETE FROM schedule_submission WHERE schedule = :id;

-- name: delete_schedule
DELETE FROM schedule WHERE id = :id;
