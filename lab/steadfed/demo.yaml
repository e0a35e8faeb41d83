# Twenty sites each hold an uneven share of scikit-learn's handwritten digits. Five more lie.
seed: 0
rounds: 200
data:
  kind: digits
  partition: {kind: dirichlet, clients: 20, alpha: 1.0, min_rows: 20}
  test_fraction: 0.2
model:
  backbone: {kind: mlp, widths: [128, 32]}
  head: {kind: ridge, penalty: 0.01}
  loss: squared
method: {kind: momentum, lr: 0.5, beta: 0.9, batch_size: 32}
defence:
  f: 5
  pre: [{kind: nnm}]
  aggregator: {kind: trimmed_mean}
byzantine:
  - {clients: 5, knowledge: all, attack: {kind: ipm, scale: 100}}
