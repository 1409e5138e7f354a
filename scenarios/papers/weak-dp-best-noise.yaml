# Choe and Kim's closing question, for `fedray search`: which noise level holds the backdoor down
# best, at no more than one point of clean accuracy? The clip bound is theirs, or searched too.
extends: papers/weak-dp-lstm-laptop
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
  defense: null
  variants.attack: null
  seed: null
  variants.free:
    sigma: {}
    sigma and C:
      search.space:
        defense.noise.sigma: {low: 0.003, high: 0.2, log: true}
        defense.clip.bound: {low: 0.1, high: 3, log: true}
