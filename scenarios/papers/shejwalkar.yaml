# Shejwalkar and Houmansadr's CIFAR-10 table: AlexNet, 50 IID clients of whom 10 attack, and one
# gradient on 250 rows a round. It needs a GPU, and has NOT been run in full.
# They report the best validation accuracy; take it from `.rounds`. Their Fang is fitted to the rule.
rounds: 1200
data: {kind: cifar10, normalize: true, validation_fraction: 0.1}
model: {kind: alexnet}
clients: {count: 50}
train: {lr: 0.5, batch_size: 250, max_steps: 1, decay: {kind: step, at: [1000], factor: 0.5}}
protocol: {kind: sync, per_round: 50}
server: {weights: equal}
attackers:
  - {clients: {count: 10}, knowledge: omniscient}
evaluate: {every: 10, split: validation}
sweep:
  attackers.0.schedule:
    none: []
    ALIE: [{attack: {kind: alie, z: 0.726, sign: plus}}]
    Fang for coordinates: [{attack: {kind: fang, against: trimmed_mean}}]
    Fang for Krum: [{attack: {kind: fang, against: krum}}]
    Min-Max: [{attack: {kind: min_max, sign: plus}}]
    Min-Sum: [{attack: {kind: min_sum, sign: plus, bound: min}}]
  defense:
    trimmed mean: [{kind: trimmed_mean, f: 10}]
    median: [median]
    multi-krum: [{kind: multi_krum, f: 10}]
