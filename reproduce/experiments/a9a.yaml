# Malinovsky et al., Figure 1. Two buckets tolerate nobody, so clipping carries the difference rounds.
rounds: 1500
data:
  kind: libsvm
  path: a9a.libsvm.gz
  test_path: a9a_test.libsvm.gz
  task: classification
  standardize: false
  partition: {kind: replicate, clients: 15}
model: {backbone: identity, head: {kind: shared, bias: false}, loss: logistic, l2: 0.01}
method: {kind: marina, lr: 0.5, p: 0.05, batch_size: 32, clip: 0.3}
cohort: {size: 4}
defence: {f: 0, pre: [bucketing], aggregator: median, full_f: 5, full_pre: []}
byzantine:
  - {clients: 5, knowledge: all, attack: shift_back}
