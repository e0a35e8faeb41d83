# A convex problem under shift_back, where attackers are now and then the cohort's majority.
rounds: 1500
data:
  kind: libsvm
  path: ../../data/a9a.libsvm.gz
  test_path: ../../data/a9a_test.libsvm.gz
  task: classification
  standardize: false
  partition: {kind: replicate, clients: 15}
model: {backbone: identity, head: {kind: shared, bias: false}, loss: logistic, l2: 0.01}
method: {kind: marina, lr: 0.5, p: 0.05, clip: 0.3}
cohort: {size: 4}
defence: {f: 0, pre: [bucketing], aggregator: median, full_f: 5, full_pre: []}
byzantine:
  - {clients: 5, knowledge: all, attack: shift_back}
