# Shadow runs for k-FedShield's detector, on patients and seeds that the evaluated runs don't use.
# Follow with `fedray detector DIR --out FILE`.
extends: papers/k-fedshield-laptop
data: {kind: acdc, train_on: validation}
model: {kind: dps, channels: [8, 16, 32, 64]}
clients: {count: 4}
train: {epochs: 2, max_steps: 12, report_losses: true}
surrogate: {rounds: 24}
attackers:
  - clients: {count: 1}
    schedule: [{attack: {kind: fgsm, labels: predicted}}]
evaluate: {every: 14, split: validation}
sweep:
  variants.defense: null
  variants.attack:
    fgsm: {}
    pgd: {attackers.0.schedule.0.attack: {kind: pgd, labels: predicted}}
  seed: [100, 101, 102]
