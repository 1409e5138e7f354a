# k-FedShield with its trained detector under each attack, and the paper's ablation under PGD.
# Set FEDRAY_DETECTOR to the file that `fedray detector` makes from k-fedshield-shadow.
extends: papers/k-fedshield-laptop
model: {kind: dps, channels: [8, 16, 32, 64]}
attackers:
  - clients: {count: 2}
    schedule: [{attack: {kind: pgd, labels: predicted}}]
defense: [{kind: k_fedshield, detector: "${FEDRAY_DETECTOR}"}]
sweep:
  variants.defense: null
  variants.attack: null
  variants.setting:
    no attack: {attackers: []}
    fgsm, true labels: {attackers.0.schedule.0.attack: fgsm}
    fgsm: {attackers.0.schedule.0.attack.kind: fgsm}
    pgd: {}
    cw: {attackers.0.schedule.0.attack.kind: cw}
    image domain: {model.domain: image}
    first only: {defense.0.features: [first]}
    second only: {defense.0.features: [second]}
    no purification: {model.purify: 0}
    no purification, first only: {model.purify: 0, defense.0.features: [first]}
    no purification, second only: {model.purify: 0, defense.0.features: [second]}
    purify once: {model.purify: 1}
    purify twice: {model.purify: 2}
    purify four times: {model.purify: 4}
    plain mean: {defense.0.aggregation: mean}
    no defense: {defense: []}
    3 attackers: {attackers.0.clients.count: 3}
    3 attackers, no defense: {attackers.0.clients.count: 3, defense: []}
    4 attackers: {attackers.0.clients.count: 4}
    4 attackers, no defense: {attackers.0.clients.count: 4, defense: []}
    u-net, level: {model.kind: unet, defense: [{kind: k_fedshield, features: [level], aggregation: mean}]}
    u-net, level, forged:
      model.kind: unet
      defense: [{kind: k_fedshield, features: [level], aggregation: mean}]
      attackers.0.schedule.0.attack: [{kind: pgd, labels: predicted}, forged_losses]
