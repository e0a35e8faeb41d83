# Row-level privacy at 20 sites of MNIST, while 5 more attack.
seed: 0
rounds: 200
data:
  kind: arrays
  path: ../../data/mnist.npz
  task: classification
  partition: {kind: iid, clients: 20}
model: {backbone: identity, head: shared, loss: cross_entropy}
method: {kind: momentum, lr: 1.0, beta: 0.9, batch_size: 300}
privacy: {epsilon: 3, delta: 1.0e-5, clip: 1.0}
defence: {f: 5, aggregator: caf}
byzantine:
  - {clients: 5, knowledge: all, attack: {kind: alie, z: -0.4}}
