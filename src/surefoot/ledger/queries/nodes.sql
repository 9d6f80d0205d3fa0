-- name: live_nodes
SELECT * FROM node WHERE ended_at IS NULL ORDER BY id;

-- name: ended_nodes
SELECT * FROM node WHERE ended_at IS NOT NULL ORDER BY started_at;

-- name: node
SELECT * FROM node WHERE id = :id OR name = :id ORDER BY started_at DESC LIMIT 1;

-- name: node_events
SELECT * FROM node_event WHERE node = :node ORDER BY id;

-- name: nodes_since
SELECT * FROM node WHERE ended_at IS NULL OR ended_at >= :since;
