# An attack on BatchNorm's statistics, against the median: `fedray sweep` this file.
name: batch-norm
plugins: [bright.py]
rounds: 40
data: {kind: fashion_mnist, max_train_rows: 12000, max_test_rows: 2000}
model: {kind: resnet18, norm: batch, width: 8}
clients: {count: 100}
train: {lr: 0.1}
protocol: {kind: fedbuff, concurrency: 20, buffer: 10}
attackers: [{clients: {fraction: 0.1}, schedule: [{attack: bright}]}]
defense: [median]
evaluate: {every: 20}
sweep:
  seed: [3, 4, 5]
  variants.case:
    no attack: {attackers: []}
    attacked: {}
    attacked, plain mean of buffers: {server.buffers: mean}
