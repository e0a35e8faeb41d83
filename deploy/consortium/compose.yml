# A standing consortium on one machine: a hub, and four hospitals that each see only their own table.
# TABLES is the absolute path of a folder with SITE.csv for each. docs/cluster.md has the commands.

x-role: &role
  image: ${STEADFED_IMAGE:-steadfed:compose}
  working_dir: /state
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  environment: {no_grpc_proxy: hub}  # Docker gives every container the proxy that it is configured with
  healthcheck:
    test: [CMD, steadfed-health]
    interval: 10s
    timeout: 10s
    retries: 5
    start_period: 120s

x-site: &site
  <<: *role
  # TOKEN is needed only the first time.
  command: [steadfed, join, "${TOKEN:-}", --data, /data/patients.csv, --state, state, --status, "127.0.0.1:7434"]

# A mount of this form fails if the file is missing, where the short form would make a folder in its place.
x-table: &table {type: bind, target: /data/patients.csv, read_only: true}

services:
  hub:
    <<: *role
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      args:
        BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
    command: [steadfed, hub, serve, hub, --host, hub, --status, "0.0.0.0:7434"]
    ports: ["127.0.0.1:${STEADFED_STATUS_PORT:-7434}:7434"]
    volumes: ["hub:/state"]

  cleveland:
    <<: *site
    volumes: ["cleveland:/state", {<<: *table, source: "${TABLES:?the folder of the sites' tables}/cleveland.csv"}]
  hungarian:
    <<: *site
    volumes: ["hungarian:/state", {<<: *table, source: "${TABLES}/hungarian.csv"}]
  switzerland:
    <<: *site
    volumes: ["switzerland:/state", {<<: *table, source: "${TABLES}/switzerland.csv"}]
  va:
    <<: *site
    volumes: ["va:/state", {<<: *table, source: "${TABLES}/va.csv"}]

volumes: {hub: {}, cleveland: {}, hungarian: {}, switzerland: {}, va: {}}
