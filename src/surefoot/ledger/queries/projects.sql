-- name: projects
SELECT * FROM project ORDER BY name;

-- name: project
SELECT * FROM project WHERE name = :project;

-- name: save_project
INSERT INTO project (name, weight, ordered_by, allotments, budget)
VALUES (:name, :weight, :ordered_by, :allotments, :budget)
    ON CONFLICT (name) DO UPDATE
   SET weight = excluded.weight, ordered_by = excluded.ordered_by,
       allotments = excluded.allotments, budget = excluded.budget;

-- name: save_project_notify
UPDATE project SET notify = :notify WHERE name = :project;

-- name: delete_project
DELETE FROM project WHERE name = :project;

-- name: members
-- A user may have one role from an admin and another from a group. 'member' sorts before 'viewer'.
SELECT name, project, min(role) AS role
  FROM (SELECT name, project, role FROM member WHERE project = :project
         UNION ALL SELECT name, project, role FROM group_member WHERE project = :project) AS given
 GROUP BY name, project ORDER BY name;

-- name: memberships
SELECT name, project, min(role) AS role
  FROM (SELECT name, project, role FROM member WHERE name = :name
         UNION ALL SELECT name, project, role FROM group_member WHERE name = :name) AS given
 GROUP BY name, project ORDER BY project;

-- name: member_added_by_admin
SELECT 1 FROM member WHERE name = :name AND project = :project;

-- name: save_member
INSERT INTO member (name, project, role) VALUES (:name, :project, :role)
    ON CONFLICT (name, project) DO UPDATE SET role = excluded.role;

-- name: delete_member
DELETE FROM member WHERE name = :name AND project = :project;

-- name: delete_members
DELETE FROM member WHERE project = :project;

-- name: users
-- Users are not registered. A name is known while it has a token, a project or an identity.
SELECT name FROM member
 UNION SELECT name FROM user_identity
 UNION SELECT owner FROM token WHERE owner IS NOT NULL AND revoked_at IS NULL;

-- name: unix_accounts
SELECT * FROM unix_account ORDER BY user_name;

-- name: save_unix_account
INSERT INTO unix_account (user_name, account) VALUES (:user_name, :account)
    ON CONFLICT (user_name) DO UPDATE SET account = excluded.account;

-- name: delete_unix_account
DELETE FROM unix_account WHERE user_name = :user_name;

-- name: delete_group_members
DELETE FROM group_member WHERE project = :project;

-- name: limits
SELECT * FROM named_limit ORDER BY name;

-- name: save_limit
INSERT INTO named_limit (name, count, per) VALUES (:name, :count, :per)
    ON CONFLICT (name) DO UPDATE SET count = excluded.count, per = excluded.per;

-- name: delete_limit
DELETE FROM named_limit WHERE name = :name;

-- name: insert_admin_event
INSERT INTO admin_event (id, at, who, event, message)
VALUES ((SELECT coalesce(max(id), 0) + 1 FROM admin_event), :at, :who, :event, :message);

-- name: admin_events
SELECT * FROM admin_event ORDER BY id DESC LIMIT :limit;
