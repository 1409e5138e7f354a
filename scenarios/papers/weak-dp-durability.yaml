# Does Neurotoxin outlast the plain sentence backdoor? The published runs give it six times the
# plain attack's learning rate, so here each runs at both rates. The LSTM has a central warm start,
# as a backdoor fades within ten rounds from the model of weak-dp-lstm-laptop.
extends: papers/weak-dp-lstm
rounds: 240
data: {kind: authored_text, max_test_rows: 200, max_validation_rows: 200}
model: {kind: lstm, width: 64, vocabulary: 2000}
warm_start:
  kind: central
  rounds: 2
  train: {optimizer: adam, lr: 0.01, decay: linear, batch_size: 16, max_grad_norm: 0.25}
train: {max_steps: 4}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10, max_steps: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 10}
sweep:
  defense: null
  variants.attack:
    baseline: {}
    neurotoxin:
      attackers.0.schedule.0.attack: [{kind: backdoor, share: 1}, {kind: neurotoxin, keep: 0.95}]
  attackers.0.train.lr: [0.05, 0.3]
  seed: [5, 6, 7]
