# `docker compose up`: a coordinator, four honest sites and one attacker, over mutual TLS.
# The run's folder appears under runs/. See docs/cluster.md.
x-role: &role
  image: ${STEADFED_IMAGE:-steadfed:compose}
  user: ${STEADFED_USER:-1000:1000}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: on-failure:3
  environment: {no_grpc_proxy: coordinator}  # Docker gives every container the proxy that it is configured with
  healthcheck:
    test: [CMD, steadfed-health]
    interval: 3s
    timeout: 10s
    retries: 5
    start_period: 120s
  depends_on:
    prepare: {condition: service_completed_successfully}

x-worker: &worker
  <<: *role
  command:
    - sh
    - -c
    - exec steadfed worker --server coordinator:7433 --certs /role/certs --data /role/rows.npz
      --state "/role/$$(cat /role/run)" --status 127.0.0.1:7434

services:
  # Runs once, without a network. It is root only to hand each volume to the roles' user.
  prepare:
    image: ${STEADFED_IMAGE:-steadfed:compose}
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
    user: "0:0"
    network_mode: none
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE]
    environment:
      OWNER: ${STEADFED_USER:-1000:1000}
    command: [sh, /compose/prepare.sh]
    volumes:
      - ./deploy/compose:/compose:ro
      - ./runs:/runs
      - coordinator:/roles/coordinator
      - site-0:/roles/client-00
      - site-1:/roles/client-01
      - site-2:/roles/client-02
      - site-3:/roles/client-03
      - adversary:/roles/client-04

  coordinator:
    <<: *role
    command:
      - sh
      - -c
      - exec steadfed server /role/server.yaml --listen 0.0.0.0:7433 --certs /role/certs
        --out "/runs/$$(cat /role/run)" --resume --status 0.0.0.0:7434
    ports: ["127.0.0.1:${STEADFED_STATUS_PORT:-7434}:7434"]
    volumes: ["coordinator:/role:ro", "./runs:/runs"]

  site-0: {<<: *worker, volumes: ["site-0:/role"]}
  site-1: {<<: *worker, volumes: ["site-1:/role"]}
  site-2: {<<: *worker, volumes: ["site-2:/role"]}
  site-3: {<<: *worker, volumes: ["site-3:/role"]}

  adversary:
    <<: *role
    command:
      - sh
      - -c
      - >-
        exec steadfed adversary --server coordinator:7433 --certs /role/certs --data /role/rows.npz
        --state "/role/$$(cat /role/run)" --status 127.0.0.1:7434 --attack '{kind: ipm, scale: 100}'
    volumes: ["adversary:/role"]

volumes: {coordinator: {}, site-0: {}, site-1: {}, site-2: {}, site-3: {}, adversary: {}}
