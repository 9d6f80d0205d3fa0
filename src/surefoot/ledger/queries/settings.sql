-- name: counters
SELECT last_id, last_batch FROM counter;

-- name: save_counter
UPDATE counter SET last_id = :last_id;

-- name: setting
SELECT value FROM setting WHERE name = :name;

-- name: insert_setting
INSERT INTO setting (name, value) VALUES (:name, :value) ON CONFLICT (name) DO NOTHING;

-- name: save_setting
INSERT INTO setting (name, value) VALUES (:name, :value)
    ON CONFLICT (name) DO UPDATE SET value = excluded.value;

-- name: pool_ports
SELECT name, value FROM setting WHERE substr(name, 1, 13) = 'pool port on ';
