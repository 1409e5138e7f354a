# weak-dp-lstm at a size for two cores: still 8,000 authors, 10 a round and the published honest
# rate, but a narrow LSTM with 2,000 words, and short jobs. It watches the backdoor for 40 rounds;
# weak-dp-lstm-longer goes on until the noise has added up.
extends: papers/weak-dp-lstm
rounds: 40
data: {kind: authored_text, window: 32, max_test_rows: 400, max_validation_rows: 400}
model: {kind: lstm, width: 64, vocabulary: 2000}
warm_start: {kind: federated, rounds: 1500}
train: {epochs: 1, max_steps: 2, max_grad_norm: 1}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10, lr: 0.4, max_steps: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 2}
sweep:
  defense:
    none: []
    C 1, sigma 0: [{kind: clip, bound: 1}]
    C 1, sigma 0.01: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.01}]
    C 1, sigma 0.03: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.03}]
    C 1, sigma 0.1: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.1}]
    C 3, sigma 0: [{kind: clip, bound: 3}]
    C 3, sigma 0.01: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.01}]
    multi-krum, sigma 0.03: [multi_krum, {kind: clip, bound: 1}, {kind: noise, sigma: 0.03}]
    flame, sigma 0.01: [{kind: flame, sigma: 0.01}]
  variants.attack:
    baseline: {}
    neurotoxin:
      attackers.0.schedule.0.attack: [{kind: backdoor, share: 1}, {kind: neurotoxin, keep: 0.95}]
  seed: [0, 1, 2]
