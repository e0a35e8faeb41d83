# Every kind of plug-in at once. The code is in my_plugins.py, beside this file.
rounds: 40
data:
  kind: my_plugins:load
  path: digits.txt
  task: classification
  partition: {kind: iid, clients: 5}
model:
  backbone: {kind: "my_plugins:backbone", options: {width: 24}}
  head: {kind: ridge}
method: {kind: momentum, lr: 0.1}
defence:
  f: 1
  aggregator: {kind: "my_plugins:midhinge"}
byzantine:
  - {clients: 1, knowledge: all, attack: {kind: "my_plugins:reverse", options: {strength: 10}}}
