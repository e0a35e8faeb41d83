# What `docker compose up` trains: four honest sites, and a fifth whose container runs the attack.
# docker-compose.yml has one service for each of these five clients.
seed: 0
rounds: 200
data:
  kind: digits
  partition: {kind: dirichlet, clients: 5, alpha: 1.0, min_rows: 50}
model:
  backbone: {kind: mlp, widths: [128, 32]}
  head: {kind: ridge, penalty: 0.01}
method: {kind: momentum, lr: 0.2, beta: 0.9, batch_size: 32}
defence:
  f: 1
  pre: [{kind: nnm}]
  aggregator: {kind: trimmed_mean}
