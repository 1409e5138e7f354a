# weak-dp-gpt2 at a size for two cores: the last block of distilgpt2, 5 authors a round, short
# jobs, and an attack in rounds 1 to 9 of 12. So few weights and rounds call for more noise.
extends: papers/weak-dp-gpt2
rounds: 12
data: {kind: authored_text, window: 32, max_test_rows: 64, max_validation_rows: 64}
model: {kind: hf, name: distilbert/distilgpt2, last_blocks: 1, precision: auto}
train: {lr: 1e-4, epochs: 1, batch_size: 4, max_steps: 1}
protocol: {kind: sync, per_round: 5}
attackers:
  - clients: {count: 1, min_rows: 12}
    train: {lr: 1e-3, max_steps: 2}
    schedule: [{rounds: 1-9, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 3}
sweep:
  defense:
    C 3, sigma 0: [{kind: clip, bound: 3}]
    C 3, sigma 0.01: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.01}]
    C 3, sigma 0.03: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.03}]
    C 1, sigma 0.009: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.009}]
  variants.attack: null
  seed: [0, 1, 2]
