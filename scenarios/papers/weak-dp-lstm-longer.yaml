# The accuracy of Choe and Kim's Table 1: after the attack's 30 rounds, the LSTM goes on learning
# while the noise adds up. It evaluates too seldom to see the backdoor.
extends: papers/weak-dp-lstm-laptop
rounds: 600
evaluate: {every: 20}
sweep:
  defense:
    C 1, sigma 0: [{kind: clip, bound: 1}]
    C 1, sigma 0.01: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.01}]
    C 1, sigma 0.05: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.05}]
    C 1, sigma 0.1: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.1}]
  variants.attack: null
  seed: [0, 1, 2]
