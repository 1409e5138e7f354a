# Clean FedAvg on ACDC at a size for two cores: a narrow U-Net at 48 pixels, and 8 clients.
rounds: 60
data: {kind: acdc, size: 48}
model: {kind: unet, channels: [8, 16, 32, 64]}
clients: {count: 8}
train: {optimizer: adam, lr: 0.005, batch_size: 8, decay: linear, keep_optimizer: true}
evaluate: {every: 20}
