-- name: control_progress
SELECT step, position, changed FROM control_progress WHERE batch = :batch AND request = :request;

-- name: save_control_progress
INSERT INTO control_progress (batch, request, step, position, changed)
VALUES (:batch, :request, :step, :position, :changed)
    ON CONFLICT (batch, request) DO UPDATE
   SET step = excluded.step, position = excluded.position, changed = excluded.changed;

-- name: delete_control_progress
DELETE FROM control_progress WHERE batch = :batch AND request = :request;
