# A Docker Swarm stack: a coordinator and three sites. docs/cluster.md has the commands.
# FEDERATION is a folder on the manager with server.yaml, authority/ and one bundle for each site under certs/.
# A site runs on the node that has the label steadfed.<site>, and reads its rows from SITE_DATA on that node.
version: "3.8"

x-role: &role
  image: ${STEADFED_IMAGE:-steadfed}
  init: true
  healthcheck:
    test: [CMD, steadfed-health]
    interval: 5s
    timeout: 10s
    retries: 6
    start_period: 120s

x-worker: &worker
  <<: *role
  command: steadfed worker --server coordinator:7433 --certs /run/secrets --data /data/rows.${DATA_SUFFIX:-csv}
    --state /state/site --status 127.0.0.1:7434

services:
  coordinator:
    <<: *role
    command: steadfed server /server.yaml --listen 0.0.0.0:7433 --certs /run/secrets --out /runs/run --resume
      --status 127.0.0.1:7434
    configs: [{source: server, target: /server.yaml}]
    secrets:
      - {source: ca, target: ca.pem}
      - {source: revoked, target: revoked.pem}
      - {source: coordinator-cert, target: cert.pem}
      - {source: coordinator-key, target: key.pem, uid: "1000", mode: 0400}
    volumes: ["runs:/runs"]
    deploy:
      endpoint_mode: dnsrr  # a virtual IP forgets idle connections
      restart_policy: {condition: on-failure}
      placement: {constraints: [node.labels.steadfed.coordinator == true]}

  client-00:
    <<: *worker
    secrets:
      - {source: ca, target: ca.pem}
      - {source: client-00-cert, target: cert.pem}
      - {source: client-00-key, target: key.pem, uid: "1000", mode: 0400}
    volumes: ["client-00:/state", "${SITE_DATA}/client-00.${DATA_SUFFIX:-csv}:/data/rows.${DATA_SUFFIX:-csv}:ro"]
    deploy:
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}
      placement: {constraints: [node.labels.steadfed.client-00 == true]}

  client-01:
    <<: *worker
    secrets:
      - {source: ca, target: ca.pem}
      - {source: client-01-cert, target: cert.pem}
      - {source: client-01-key, target: key.pem, uid: "1000", mode: 0400}
    volumes: ["client-01:/state", "${SITE_DATA}/client-01.${DATA_SUFFIX:-csv}:/data/rows.${DATA_SUFFIX:-csv}:ro"]
    deploy:
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}
      placement: {constraints: [node.labels.steadfed.client-01 == true]}

  client-02:
    <<: *worker
    secrets:
      - {source: ca, target: ca.pem}
      - {source: client-02-cert, target: cert.pem}
      - {source: client-02-key, target: key.pem, uid: "1000", mode: 0400}
    volumes: ["client-02:/state", "${SITE_DATA}/client-02.${DATA_SUFFIX:-csv}:/data/rows.${DATA_SUFFIX:-csv}:ro"]
    deploy:
      endpoint_mode: dnsrr
      restart_policy: {condition: on-failure}
      placement: {constraints: [node.labels.steadfed.client-02 == true]}

volumes: {runs: {}, client-00: {}, client-01: {}, client-02: {}}

configs:
  server: {file: "${FEDERATION}/server.yaml"}

secrets:
  ca: {file: "${FEDERATION}/authority/ca.pem"}
  revoked: {file: "${FEDERATION}/authority/coordinator/revoked.pem"}
  coordinator-cert: {file: "${FEDERATION}/authority/coordinator/cert.pem"}
  coordinator-key: {file: "${FEDERATION}/authority/coordinator/key.pem"}
  client-00-cert: {file: "${FEDERATION}/certs/client-00/cert.pem"}
  client-00-key: {file: "${FEDERATION}/certs/client-00/key.pem"}
  client-01-cert: {file: "${FEDERATION}/certs/client-01/cert.pem"}
  client-01-key: {file: "${FEDERATION}/certs/client-01/key.pem"}
  client-02-cert: {file: "${FEDERATION}/certs/client-02/cert.pem"}
  client-02-key: {file: "${FEDERATION}/certs/client-02/key.pem"}
