# The filters of weak-dp-lstm-laptop against an attacker who knows them: it sees the round's honest
# updates, and sends as much of its backdoor as a copy of the defense accepts.
extends: papers/weak-dp-lstm-laptop
attackers:
  - clients: {count: 1, min_rows: 60}
    knows_defense: true
    train: {epochs: 10, lr: 0.4, max_steps: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: [{kind: backdoor, share: 1}, blend]}]
sweep:
  defense:
    multi-krum, sigma 0.03: [multi_krum, {kind: clip, bound: 1}, {kind: noise, sigma: 0.03}]
    flame, sigma 0.01: [{kind: flame, sigma: 0.01}]
  variants.attack: null
