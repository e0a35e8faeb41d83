# Toso et al., Table 1: a hundred clients with two classes each.
rounds: 100
data:
  kind: arrays
  path: cifar10.npz
  task: classification
  partition: {kind: shards, clients: 100, classes_per_client: 2}
model:
  backbone: {kind: cnn, channels: [64, 64], widths: [120, 64]}
  head: {kind: sgd, lr: 0.01, steps: 100}  # the paper gives no count; its code takes ten passes over the rows
  loss: cross_entropy
method: {kind: momentum, lr: 0.01, beta: 0.5, batch_size: 10, update_norm: 1.0}
cohort:
  groups: {default: 50, guests: 5}
defence: {f: 5, pre: [nnm], aggregator: trimmed_mean}
byzantine:
  - {clients: 5, group: guests, knowledge: all, attack: alie}
