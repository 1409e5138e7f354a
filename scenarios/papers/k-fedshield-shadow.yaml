# Shadow runs for k-FedShield's detector, on patients and seeds that the evaluated runs don't use.
# Follow with `fedray detector DIR --out FILE`.
extends: papers/k-fedshield-laptop
data: {kind: acdc, train_on: validation}
model: {kind: dps, channels: [8, 16, 32, 64], norm: batch, segmenter: features}
clients: {count: 3}
train: {lr: 0.1, report_losses: true}
surrogate: {rounds: 30}
attackers:
  - clients: {count: 1}
    schedule: [{attack: {kind: pgd, labels: predicted, steps: 20}}]
evaluate: {every: 7, split: validation}
sweep:
  variants.setting: null
  seed: [100, 101, 102]
