# The main cells of k-fedshield-laptop with three times the rounds, to see whether the harm lasts.
extends: papers/k-fedshield-laptop
rounds: 21
sweep:
  variants.setting:
    fedavg, no attack: {attackers: []}
    fedavg: {}
    k-fedshield: {model.kind: dps, defense: [k_fedshield]}
