# Asynchronous training on handwritten digits. From round 41 a fifth of the clients send their
# update negated and ten times as large; Multi-Krum rejects those updates.
# To see the attack work, add: --set 'defense=[]'
rounds: 80
data: {kind: digits}
model: {kind: mlp, hidden: [64]}
clients:
  count: 50
  partition: {kind: dirichlet, alpha: 1.0}
  latency: {kind: lognormal, median: 30, sigma: 0.5}
  drop_rate: 0.05
train: {lr: 0.2, epochs: 3, batch_size: 16}
protocol: {kind: fedbuff, concurrency: 30, buffer: 20}
attackers:
  - name: sleepers
    clients: {fraction: 0.2}
    schedule:
      - {rounds: 41-, attack: {kind: sign_flip, scale: 10}}
defense:
  - {kind: multi_krum, f: 7}
  - {kind: clip, bound: 1.5}
