# Embedded digits dealt out to three sites, of which one may lie. For rehearsing a deployment.
seed: 0
rounds: 200
data:
  kind: digits
  partition: {kind: iid, clients: 3}
model:
  backbone: {kind: mlp, widths: [128, 32]}
  head: {kind: ridge, penalty: 0.01}
method: {kind: momentum, lr: 0.2, beta: 0.9, batch_size: 32}
defence:
  f: 1
  aggregator: {kind: median}
