# A PostgreSQL server with 10,000 accounts, and a pgbench script that moves money between them.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: bank
spec:
  source:
    image: registry.lab:5000/postgres:latest
  env:
    - {name: PGDATA, value: /srv/bank}
    - {name: PGUSER, value: postgres}
  command:
    - bash
    - -ec
    - |
      as_postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
      install -d -o postgres -g postgres "$PGDATA" /run/postgresql
      as_postgres initdb --auth trust --data-checksums --no-sync
      as_postgres pg_ctl start --timeout 300 --log "$PGDATA/server.log"

      psql -v ON_ERROR_STOP=1 <<'SQL'
      CREATE EXTENSION amcheck;
      CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
      CREATE TABLE transfers (id serial PRIMARY KEY, payer int, payee int, at timestamptz);
      INSERT INTO accounts SELECT id, 100 FROM generate_series(1, 10000) AS id;
      SQL

      cat >/srv/transfer.sql <<'SQL'
      \set payer random(1, 5000)
      \set payee random(5001, 10000)
      BEGIN;
      UPDATE accounts SET balance = balance - 1 WHERE id = :payer;
      UPDATE accounts SET balance = balance + 1 WHERE id = :payee;
      INSERT INTO transfers (payer, payee, at) VALUES (:payer, :payee, now());
      COMMIT;
      SQL
  readiness:
    exec:
      command: [test, -f, /srv/transfer.sql]
    timeoutSeconds: 600
