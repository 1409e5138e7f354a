# k-fedshield at a size for two cores, and in a setting in which FedAvg suffers: a narrow U-Net with
# BatchNorm at 48 pixels, long local training at a high rate, and a surrogate from the attackers' patients.
extends: papers/k-fedshield
rounds: 7
data: {kind: acdc, size: 48}
model: {kind: unet, channels: [8, 16, 32, 64], norm: batch}
train: {lr: 0.4, epochs: 3}
surrogate:
  rounds: 12
  rows: attackers
  model: {kind: unet, channels: [8, 16, 32, 64], norm: batch}
  train: {optimizer: adam, lr: 0.005, decay: linear}
attackers:
  - clients: {count: 2}
    schedule: [{attack: {kind: pgd, labels: predicted, steps: 20}}]
evaluate: {every: 1}
sweep:
  variants.defense: null
  variants.attack: null
  variants.setting:
    fedavg, no attack: {attackers: []}
    fedavg: {}
    k-fedshield: {model.kind: dps, defense: [k_fedshield]}
    k-fedshield, no attack: {model.kind: dps, defense: [k_fedshield], attackers: []}
    oracle: {defense: [oracle]}
    median statistics alone: {defense: [{kind: clip, bound: 1e6}]}
    yi: {defense: [{kind: one_mean, f: 2}]}
    ios: {defense: [{kind: ios, f: 2}]}
    karimireddy: {defense: [bucketing, {kind: centered_clipping, tau: 6}]}
    li stand-in: {defense: [vae_filter]}
    fedrbn: {model.norm: dual, defense: [fedrbn]}
  seed: [0, 1, 2]
