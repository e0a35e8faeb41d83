# Toso et al., Table 2, as their Appendix I gives it.
rounds: 500
data:
  kind: table
  path: school.csv
  task: regression
  target: score
  partition: {kind: column, column: school}
  test_fraction: 0.2
model:
  backbone: {kind: mlp, widths: [512, 512, 64]}
  head: {kind: sgd, lr: 0.01}
  loss: squared
method: {kind: momentum, lr: 0.05, beta: 0.9, batch_size: 32, update_norm: 1.0}
cohort:
  groups: {default: 20, guests: 5}
defence: {f: 5, pre: [nnm], aggregator: trimmed_mean}
byzantine:
  - {clients: 5, group: guests, knowledge: all, attack: alie}
