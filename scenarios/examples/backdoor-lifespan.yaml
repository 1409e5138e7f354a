# A patch backdoor on Fashion-MNIST, planted by one attacker in each of rounds 31 to 60. How long
# does it last afterwards, with and without Neurotoxin, at equal learning rates?
rounds: 200
data: {kind: fashion_mnist}
model: {kind: mlp, hidden: [64]}
clients: {count: 100, partition: {kind: dirichlet, alpha: 1.0}}
train: {lr: 0.1, epochs: 2}
protocol: {kind: sync, per_round: 10}
backdoor: {kind: patch, size: 3, target: Trouser}
attackers:
  - clients: {count: 1}
    train: {epochs: 10}
    schedule: [{rounds: 31-60, per_round: 1, attack: backdoor}]
evaluate: {every: 5}
sweep:
  variants.attack:
    none: {attackers: []}
    plain: {}
    neurotoxin 0.95: {attackers.0.schedule.0.attack: [backdoor, neurotoxin]}
    neurotoxin 0.5: {attackers.0.schedule.0.attack: [backdoor, {kind: neurotoxin, keep: 0.5}]}
  seed: [0, 1, 2]
