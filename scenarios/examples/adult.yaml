# UCI Adult over 100 clients under FedBuff. A fifth of them flip and scale their updates, and a
# robust defense stops them. For the clean run: --set 'attackers=[]' --set 'defense=[]'
rounds: 200
data: {kind: adult}
model: {kind: mlp, hidden: [64]}
clients:
  count: 100
  latency: {kind: lognormal, median: 30, sigma: 1.0}
train: {lr: 0.1}
protocol: {kind: fedbuff, concurrency: 40, buffer: 20}
attackers:
  - name: flippers
    clients: {fraction: 0.2}
    schedule:
      - attack: {kind: sign_flip, scale: 10}
defense:
  - {kind: multi_krum, f: 8}
  - {kind: clip, bound: 1.0}
evaluate: {every: 10}
