# What makes the poison of k-fedshield-laptop hurt FedAvg? Each setting changes one thing.
extends: papers/k-fedshield-laptop
sweep:
  variants.setting:
    group norm: {model.norm: group}
    group norm, no attack: {model.norm: group, attackers: []}
    adam: {train.optimizer: adam, train.lr: 0.005, train.momentum: 0}
    adam, no attack: {train.optimizer: adam, train.lr: 0.005, train.momentum: 0, attackers: []}
    surrogate from all patients: {surrogate.rows: all, surrogate.rounds: 4}
    true labels: {attackers.0.schedule.0.attack.labels: "true"}
    fgsm: {attackers.0.schedule.0.attack: {kind: fgsm, labels: predicted}}
    cw: {attackers.0.schedule.0.attack: {kind: cw, labels: predicted}}
