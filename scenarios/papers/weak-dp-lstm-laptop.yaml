# weak-dp-lstm at a size for two cores: still 8,000 authors and 10 a round, but a narrow LSTM with
# 2,000 words, a central warm start, short jobs, and one learning rate for both attacks.
extends: papers/weak-dp-lstm
rounds: 40
data: {kind: authored_text, max_test_rows: 200, max_validation_rows: 200}
model: {kind: lstm, width: 64, vocabulary: 2000}
warm_start:
  kind: central
  rounds: 2
  train: {optimizer: adam, lr: 0.01, decay: linear, batch_size: 16, max_grad_norm: 0.25}
train: {lr: 0.5, max_steps: 4}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10, lr: 0.12, max_steps: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
sweep:
  variants.attack:
    baseline: {}
    neurotoxin:
      attackers.0.schedule.0.attack: [{kind: backdoor, share: 1}, {kind: neurotoxin, keep: 0.95}]
  seed: [3, 4, 5, 6, 7]
