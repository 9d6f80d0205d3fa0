-- name: live_nodes
SELECT * FROM node WHERE ended_at IS NULL ORDER BY id;

-- name: ended_nodes
SELECT * FROM node WHERE ended_at IS NOT NULL ORDER BY started_at;

-- name: node
SELECT * FROM node WHERE id = :id;

-- name: nodes_with_name
SELECT * FROM node WHERE name = :name ORDER BY started_at DESC, id;

-- name: names_of_drained_nodes
SELECT DISTINCT name FROM node WHERE draining;

-- name: node_events
SELECT * FROM node_event WHERE node = :node ORDER BY id;

-- name: nodes_since
SELECT * FROM node WHERE ended_at IS NULL OR ended_at >= :since;
