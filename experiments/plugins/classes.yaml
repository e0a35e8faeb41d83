# A method, a compressor and a metric as plug-ins. The code is in my_classes.py, beside this file.
rounds: 60
data: {kind: digits, partition: {kind: iid, clients: 5}}
model: {backbone: {kind: mlp, widths: [32]}, head: shared, loss: cross_entropy}
method: {kind: "my_classes:Nesterov", lr: 0.5, beta: 0.8}
compression: my_classes:Signs
metrics: [{kind: "my_classes:Missed", top: 3}, accuracy]
defence: {f: 1, aggregator: caf}
byzantine:
  - {clients: 1, knowledge: all, attack: adaptive_ipm}
