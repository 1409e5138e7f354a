# FedMD on digits between a linear model, a small MLP and a deep one, two clients each, with
# skewed labels. Each client also trains alone, to show what it gains or loses.
rounds: 20
data: {kind: digits, public_fraction: 0.5}
clients:
  count: 6
  partition: {kind: dirichlet, alpha: 1.0, min_size: 20}
  groups:
    - {name: linear, clients: {ids: [0, 1]}, model: {kind: mlp, hidden: []}}
    - {name: small, clients: {ids: [2, 3]}, model: {kind: mlp, hidden: [32]}}
    - {name: deep, clients: {ids: [4, 5]}, model: {kind: mlp, hidden: [128, 64, 64], norm: layer}}
train: {lr: 0.005, epochs: 5, batch_size: 16}
exchange: {kind: logits, compare_alone: true}
protocol: {kind: sync, per_round: 6}
evaluate: {every: 2}
sweep:
  seed: [0, 1, 2]
