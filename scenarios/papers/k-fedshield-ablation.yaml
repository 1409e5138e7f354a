# The paper's literal form of k-FedShield, and the default with one thing changed. Set
# FEDRAY_DETECTOR to the file that `fedray detector` makes from k-fedshield-shadow.
extends: papers/k-fedshield-laptop
defense: [{kind: k_fedshield}]
sweep:
  variants.setting:
    literal:
      model: {kind: dps, channels: [8, 16, 32, 64], norm: batch, segmenter: features}
      train.lr: 0.1  # Its encoder can diverge at the others' rate.
      defense.0.detector: ${FEDRAY_DETECTOR}
      defense.0.features: [first, second]
      defense.0.aggregation: adaptive
    no purifier: {}
    no purifier, differences: {defense.0.features: [first, second]}
    no purifier, forged losses:
      attackers.0.schedule.0.attack: [{kind: pgd, labels: predicted, steps: 20}, forged_losses]
    no purifier, 4 attackers: {attackers.0.clients.count: 4}
    no defense, 4 attackers: {attackers.0.clients.count: 4, defense: []}
    image domain: {model.kind: dps, model.domain: image}
    purify once: {model.kind: dps, model.purify: 1}
