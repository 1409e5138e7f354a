# k-FedShield and its baselines at the paper's size: 8 clients, 2 poisoned, 500 rounds. It needs
# GPUs; see k-fedshield-laptop. For the paper's clients, four ACDC groups and four M&Ms centres, add
#   --set data.kind=acdc_and_mnms --set 'clients.partition={kind: by, column: site}'
#   --set 'data.sites=[acdc DCM, acdc HCM, acdc NOR, acdc RV, mnms 1, mnms 2, mnms 3, mnms 4]'
rounds: 500
data: {kind: acdc, size: 128, validation_fraction: 0.167, trusted_fraction: 0.034}
model: {kind: unet}
clients: {count: 8}
train: {optimizer: sgd, lr: 0.001, momentum: 0.9, batch_size: 8}
surrogate: {rounds: 100, model: unet}
attackers:
  - clients: {count: 2}
    schedule: [{attack: {kind: fgsm, epsilon: 0.09}}]
evaluate: {every: 10}
sweep:
  variants.defense:
    fedavg: {}
    yi: {defense: [{kind: one_mean, f: 2}]}
    ios: {defense: [{kind: ios, f: 2}]}
    karimireddy: {defense: [bucketing, {kind: centered_clipping, tau: 0.05}]}
    li stand-in: {defense: [vae_filter]}
    fedrbn: {model.norm: dual, defense: [fedrbn]}
    oracle: {defense: [oracle]}
    k-fedshield: {model.kind: dps, defense: [k_fedshield]}
    k-fedshield, literal and label-free:
      model: {kind: dps, segmenter: features}
      defense: [{kind: k_fedshield, features: [first, second], aggregation: adaptive}]
  variants.attack:
    none: {attackers: []}
    fgsm, true labels: {}
    pgd, true labels: {attackers.0.schedule.0.attack: pgd}
    cw, true labels: {attackers.0.schedule.0.attack: cw}
    fgsm: {attackers.0.schedule.0.attack: {kind: fgsm, labels: predicted}}
    pgd: {attackers.0.schedule.0.attack: {kind: pgd, labels: predicted}}
    cw: {attackers.0.schedule.0.attack: {kind: cw, labels: predicted}}
  seed: [0, 1, 2]
