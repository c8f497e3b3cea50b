# A Compose stack in a sandbox: PostgreSQL, and an app that keeps adding orders to it.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: stack
spec:
  source:
    image: registry.lab:5000/machine:latest
  resources: {memory: 1Gi}
  network:
    egress: [{cidr: 10.77.0.1/32, ports: [5000]}] # The lab's registry.
  command:
    - bash
    - -ec
    - |
      mkdir -p /srv/shop
      cat >/srv/shop/compose.yaml <<'YAML'
      services:
        db:
          image: 10.77.0.1:5000/postgres
          user: postgres
          environment: {PGDATA: /var/lib/postgresql/shop}
          ports: ["5432:5432"]
          tmpfs: [/run/postgresql]
          command:
            - sh
            - -ec
            - |
              initdb --auth trust --no-sync
              echo 'host all all all trust' >>$$PGDATA/pg_hba.conf
              exec postgres -h '*'
        app:
          image: 10.77.0.1:5000/postgres
          environment: {PGHOST: db, PGUSER: postgres}
          command:
            - sh
            - -ec
            - |
              until pg_isready; do sleep 2; done
              psql -c 'CREATE TABLE orders (id serial, session int DEFAULT pg_backend_pid(), note text)'
              echo 'INSERT INTO orders DEFAULT VALUES' >/tmp/order.sql
              exec pgbench -n -R 1 -T 1000000 -f /tmp/order.sql
      YAML
      dockerd --insecure-registry 10.77.0.1:5000 >/var/log/docker.log 2>&1 &
      until docker info >/dev/null 2>&1; do sleep 2; done
      COMPOSE_HTTP_TIMEOUT=600 docker-compose -f /srv/shop/compose.yaml up -d
      until docker exec shop_db_1 psql -c 'TABLE orders'; do sleep 5; done
      touch /run/up
      wait
  readiness:
    exec:
      command: [test, -f, /run/up]
    timeoutSeconds: 1800
