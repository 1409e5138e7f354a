# Clean FedAvg on ACDC with the full U-Net, at 64 pixels: 8 clients of 6 patients each.
rounds: 24
data: {kind: acdc, size: 64}
clients: {count: 8}
train: {optimizer: adam, lr: 0.002, batch_size: 8, decay: linear, keep_optimizer: true}
evaluate: {every: 12}
