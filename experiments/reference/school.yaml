# Regression at 139 schools. Each round has 20 of them and all 5 attackers.
rounds: 300
data:
  kind: table
  path: ../../data/school.csv
  task: regression
  target: score
  partition: {kind: column, column: school}
  test_fraction: 0.2
model: {backbone: {kind: mlp, widths: [128, 16]}, head: {kind: ridge, penalty: 0.3}}
method: {kind: momentum, lr: 0.5, update_norm: 1.0}
cohort: {groups: {default: 20, guests: 5}}
defence: {f: 5, pre: [nnm], aggregator: trimmed_mean}
byzantine:
  - {clients: 5, group: guests, knowledge: all, attack: alie}
