# Toso et al., Table 1 and Figure 1, with MNIST's writers in place of FEMNIST's.
rounds: 200
data:
  kind: arrays
  path: mnist.npz
  task: classification
  partition: {kind: column, column: writer, min_rows: 90, clients: 100}
  test_fraction: 0.2
model:
  backbone: {kind: mlp, widths: [512, 256, 64]}
  head: {kind: sgd, lr: 0.01, steps: 100}  # the paper gives no count; its code takes ten passes over the rows
  loss: cross_entropy
method: {kind: momentum, lr: 0.01, beta: 0.5, batch_size: 10, update_norm: 1.0}
cohort:
  groups: {default: 50, guests: 5}
defence: {f: 5, pre: [nnm], aggregator: trimmed_mean}
byzantine:
  - {clients: 5, group: guests, knowledge: all, attack: alie}
