# k-fedshield at a size for two cores: 48 pixels, a narrow U-Net, 14 rounds of Adam, one seed.
extends: papers/k-fedshield
rounds: 14
data: {kind: acdc, size: 48}
model: {kind: unet, channels: [8, 16, 32, 64]}
train: {optimizer: adam, lr: 0.005, momentum: 0, decay: linear, keep_optimizer: true}
surrogate: {rounds: 8, model: {kind: unet, channels: [8, 16, 32, 64]}}
evaluate: {every: 5}
sweep:
  variants.defense:
    fedavg: {}
    yi: {defense: [{kind: one_mean, f: 2}]}
    ios: {defense: [{kind: ios, f: 2}]}
    karimireddy: {defense: [bucketing, {kind: centered_clipping, tau: 2}]}
    li stand-in: {defense: [vae_filter]}
    fedrbn: {model.norm: dual, defense: [fedrbn]}
    oracle: {defense: [oracle]}
    k-fedshield, label-free: {model.kind: dps, defense: [k_fedshield]}
  variants.attack:
    none: {attackers: []}
    fgsm, true labels: {}
    fgsm: {attackers.0.schedule.0.attack: {kind: fgsm, labels: predicted}}
    pgd: {attackers.0.schedule.0.attack: {kind: pgd, labels: predicted}}
    cw: {attackers.0.schedule.0.attack: {kind: cw, labels: predicted}}
  seed: [0]
