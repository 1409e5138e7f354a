# Clean FedBuff on CIFAR-10 with a small CNN and augmentation, at a size for one core.
rounds: 130
data: {kind: cifar10, normalize: true}
model: {kind: cnn, channels: [16, 32, 64], hidden: 64}
clients: {count: 20}
train: {lr: 0.02, momentum: 0.9, augment: [crop, flip], decay: cosine}
protocol: {kind: fedbuff, concurrency: 5, buffer: 3}
evaluate: {every: 65}
