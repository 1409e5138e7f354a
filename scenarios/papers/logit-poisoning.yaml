# Cho et al.'s logit poisoning of FedMD on Adult and Census: 4 clients with 5-layer MLPs, of whom
# client 0 attacks, for 10 rounds. It sweeps mu, and adds the defenses that the paper asks for.
# The paper names no widths, batch size, public share or distillation loss; those are ours.
rounds: 10
data: {kind: adult, public_fraction: 0.1}
model: {kind: mlp, hidden: [64, 64, 32, 16]}
clients: {count: 4}
train: {optimizer: adam, lr: 0.001, batch_size: 128}
exchange: {kind: logits, loss: mae}
protocol: {kind: sync, per_round: 4}
attackers:
  - clients: {ids: [0]}
evaluate: {every: 5}
sweep:
  data.kind: [adult, census]
  variants.attack:
    none: {}
    GMA 1: {attackers.0.schedule: [{attack: {kind: gma, mu: 1}}]}
    GMA 10: {attackers.0.schedule: [{attack: {kind: gma, mu: 10}}]}
    GMA 100: {attackers.0.schedule: [{attack: {kind: gma, mu: 100}}]}
    SMA 1: {attackers.0.schedule: [{attack: {kind: sma, mu: 1}}]}
    SMA 10: {attackers.0.schedule: [{attack: {kind: sma, mu: 10}}]}
    SMA 100: {attackers.0.schedule: [{attack: {kind: sma, mu: 100}}]}
  defense:
    mean: []
    softmax: [softmax]
    median: [median]
    cronus: [{kind: cronus, f: 1}]
  seed: [0, 1, 2]
