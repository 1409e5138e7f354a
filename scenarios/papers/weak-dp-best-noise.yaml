# Choe and Kim's closing question, for `fedray search`: which noise level holds the backdoor down
# best, at no more than one point of clean accuracy? The clip bound is theirs, or searched too.
extends: papers/weak-dp-durability
rounds: 40
train: {lr: 0.5}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10, lr: 0.12, max_steps: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 5}
defense: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.01}]
search:
  mode: defense
  metric: backdoor_accuracy_mean
  clean_metric: accuracy_mean
  max_loss: 0.01
  trials: 12
  finalists: 0  # A race would nearly double the runs.
  last_evaluations: 1
  fresh_seeds: [6, 7, 8]
  space:
    defense.noise.sigma: {low: 0.003, high: 0.2, log: true}
sweep:
  attackers.0.train.lr: null
  variants.attack: null
  seed: null
  variants.free:
    sigma: {}
    sigma and C:
      search.space:
        defense.noise.sigma: {low: 0.003, high: 0.2, log: true}
        defense.clip.bound: {low: 0.1, high: 3, log: true}
