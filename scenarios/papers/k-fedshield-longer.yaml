# The main cells of k-fedshield-laptop with four times the rounds, to see whether harm comes late.
extends: papers/k-fedshield-laptop
rounds: 60
surrogate: {rounds: 24}
attackers:
  - clients: {count: 2}
    schedule: [{attack: {kind: pgd, labels: predicted}}]
evaluate: {every: 20}
sweep:
  variants.defense: null
  variants.attack: null
  variants.setting:
    no attack: {attackers: []}
    fgsm, true labels: {attackers.0.schedule.0.attack: fgsm}
    fgsm: {attackers.0.schedule.0.attack.kind: fgsm}
    pgd: {}
    pgd, oracle: {defense: [oracle]}
    pgd, level: {defense: [{kind: k_fedshield, features: [level], aggregation: mean}]}
    pgd, k-fedshield: {model.kind: dps, defense: [k_fedshield]}
    pgd, k-fedshield, level: {model.kind: dps, defense: [{kind: k_fedshield, features: [level]}]}
    pgd, k-fedshield, no purification: {model.kind: dps, model.purify: 0, defense: [k_fedshield]}
    pgd, k-fedshield, plain mean: {model.kind: dps, defense: [{kind: k_fedshield, aggregation: mean}]}
    pgd, k-fedshield, level, plain mean:
      model.kind: dps
      defense: [{kind: k_fedshield, features: [level], aggregation: mean}]
    dps, no attack: {model.kind: dps, attackers: []}
    dps, pgd: {model.kind: dps}
