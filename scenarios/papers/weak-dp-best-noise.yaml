# Choe and Kim's closing question, for `fedray search`: which noise level holds the backdoor down
# best, at no more than one point of clean accuracy?
extends: papers/weak-dp-lstm-laptop
sweep: null
defense: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.01}]
search:
  mode: defense
  metric: backdoor_accuracy_mean
  clean_metric: accuracy_mean
  max_loss: 0.01
  trials: 12
  fresh_seeds: [6, 7, 8]
  space:
    defense.noise.sigma: {low: 0.003, high: 0.2, log: true}
