# Malinovsky et al., Figure 4.
rounds: 600
data:
  kind: arrays
  path: cifar10.npz
  task: classification
  partition: {kind: dirichlet, clients: 15, alpha: 1.0, min_rows: 100}
model: {backbone: resnet18, head: shared, loss: cross_entropy}
method: {kind: momentum, lr: 0.1, beta: 0.9, batch_size: 32, clip: 1.0}
cohort: {size: 4}
defence: {f: 0, pre: [bucketing], aggregator: median, full_f: 5, full_pre: []}
byzantine:
  - {clients: 5, knowledge: all, attack: shift_back}
