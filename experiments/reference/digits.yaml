# Private heads on the embedded digits, with every client in every round.
rounds: 200
data:
  kind: digits
  partition: {kind: dirichlet, clients: 20, min_rows: 20}
  test_fraction: 0.2
model: {backbone: {kind: mlp, widths: [128, 32]}, head: {kind: ridge, penalty: 0.01}}
method: {kind: momentum, lr: 0.5}
cohort: {size: 25}
defence: {f: 5, pre: [nnm], aggregator: trimmed_mean}
byzantine:
  - {clients: 5, knowledge: all, attack: alie}
