# Choe and Kim's Table 1 for GPT-2, at their size: 8,000 authors, 10 a round. It needs GPUs; see
# weak-dp-gpt2-laptop. The text is Ubuntu's IRC log: for Reddit, add --set data.path=FOLDER.
rounds: 100
data:
  kind: authored_text
  path: ${FEDRAY_DATA}/ubuntu-irc/messages.jsonl.gz
  validation_fraction: 0.05
  max_test_rows: 500
model: {kind: hf, name: openai-community/gpt2}
clients: {count: 8000}
train: {optimizer: adamw, lr: 1e-5, weight_decay: 0.05, epochs: 2, batch_size: 10, max_grad_norm: 1}
protocol: {kind: sync, per_round: 10}
server: {weights: equal}
backdoor: {kind: sentence, trigger: the library on mars is, target: purple}
attackers:
  - clients: {count: 1, min_rows: 60}
    train: {epochs: 10}
    schedule: [{rounds: 1-30, per_round: 1, attack: {kind: backdoor, share: 1}}]
evaluate: {every: 5}
checkpoint: {seconds: 300}
sweep:
  defense:
    C 1, sigma 0: [{kind: clip, bound: 1}]
    C 1, sigma 0.003: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.003}]
    C 1, sigma 0.006: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.006}]
    C 1, sigma 0.009: [{kind: clip, bound: 1}, {kind: noise, sigma: 0.009}]
    C 0.3, sigma 0: [{kind: clip, bound: 0.3}]
    C 0.3, sigma 0.001: [{kind: clip, bound: 0.3}, {kind: noise, sigma: 0.001}]
    C 0.3, sigma 0.002: [{kind: clip, bound: 0.3}, {kind: noise, sigma: 0.002}]
    C 0.3, sigma 0.003: [{kind: clip, bound: 0.3}, {kind: noise, sigma: 0.003}]
  variants.attack:
    baseline: {attackers.0.train.lr: 1e-5}
    neurotoxin:
      attackers.0.train.lr: 1e-6
      attackers.0.schedule.0.attack: [{kind: backdoor, share: 1}, {kind: neurotoxin, scope: tensor}]
  seed: [0, 1, 2]
