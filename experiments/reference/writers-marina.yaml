# Forty of MNIST's writers under clipped marina, sending 5% of the coordinates.
rounds: 300
data:
  kind: arrays
  path: ../../data/mnist.npz
  task: classification
  partition: {kind: column, column: writer, min_rows: 90, clients: 40}
  test_fraction: 0.2
model: {backbone: {kind: mlp, widths: [64, 32]}, head: {kind: ridge, batch_size: 64}}
method: {kind: marina, lr: 0.1, p: 0.1, clip: 0.5}
cohort: {size: 10}
defence: {f: 3, full_f: 10, pre: [nnm], aggregator: trimmed_mean}
compression: {kind: randk, ratio: 0.05, shared_mask: true}
byzantine:
  - {clients: 10, knowledge: all, attack: alie}
