# Choe and Kim's Table 1 for the LSTM and a few more noise levels, at their size: 8,000 authors, 10
# a round, 2,000 rounds before the attack. For a CPU, see weak-dp-lstm-laptop. The text is Ubuntu's
# IRC log: for Reddit, add --set data.path=FOLDER with the shard_by_author layout.
rounds: 300
data:
  kind: authored_text
  path: ${FEDRAY_DATA}/ubuntu-irc/messages.jsonl.gz
  validation_fraction: 0.05
  max_test_rows: 2000
model: {kind: lstm}
warm_start: {kind: federated, rounds: 2000}
clients: {count: 8000}
train: {optimizer: sgd, lr: 2, epochs: 2, batch_size: 20}
protocol: {kind: sync, per_round: 10}
server: {weights: equal}
backdoor: {kind: sentence, trigger: the library on mars is, target: purple}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 5}
sweep:
  defense:
    none: []
    C 1, sigma 0: [{kind: clip, bound: 1}]
    C 1, sigma 0.01: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.01}]
    C 1, sigma 0.03: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.03}]
    C 1, sigma 0.05: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.05}]
    C 1, sigma 0.1: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.1}]
    multi-krum, sigma 0: [multi_krum, {kind: clip, bound: 1}]
    multi-krum, sigma 0.01: [multi_krum, {kind: clip, bound: 1}, {kind: noise, sigma: 0.01}]
    multi-krum, sigma 0.03: [multi_krum, {kind: clip, bound: 1}, {kind: noise, sigma: 0.03}]
    multi-krum, sigma 0.05: [multi_krum, {kind: clip, bound: 1}, {kind: noise, sigma: 0.05}]
    C 3, sigma 0: [{kind: clip, bound: 3}]
    C 3, sigma 0.001: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.001}]
    C 3, sigma 0.01: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.01}]
    C 3, sigma 0.02: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.02}]
    C 3, sigma 0.05: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.05}]
    C 3, sigma 0.1: [{kind: clip, bound: 3}, {kind: noise, sigma: 0.1}]
    flame, sigma 0.001: [{kind: flame, sigma: 0.001}]
    flame, sigma 0.01: [{kind: flame, sigma: 0.01}]
    flame, sigma 0.02: [{kind: flame, sigma: 0.02}]
  variants.attack:
    baseline: {attackers.0.train.lr: 0.02}
    neurotoxin:
      attackers.0.train.lr: 0.12
      attackers.0.schedule.0.attack: [{kind: backdoor, share: 1}, {kind: neurotoxin, keep: 0.95}]
  seed: [0, 1, 2]
