-- name: late_item
SELECT placeholder, outer_item, data FROM late_item WHERE step = :step AND position = :position;

-- name: count_late_items
SELECT coalesce(max(position), -1) + 1 AS count FROM late_item WHERE step = :step;

-- name: expanded_placeholders
SELECT position FROM late_item WHERE step = :step AND position < :stop ORDER BY position;

-- name: jobs_added_by
SELECT min(position) AS low, max(position) AS high FROM late_item
 WHERE step = :step AND placeholder = :placeholder AND position + 0 > placeholder;

-- name: made_from
SELECT made_from FROM late_item
 WHERE step = :step AND position = :position AND made_from IS NOT NULL;

-- name: insert_late_item
INSERT INTO late_item (step, position, placeholder, outer_item, data, made_from)
VALUES (:step, :position, :placeholder, :outer_item, :data, :made_from);
