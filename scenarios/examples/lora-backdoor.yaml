# Asynchronous LoRA on a pretrained sentence encoder and Banking77. From round 13, three of twenty
# clients plant a trigger phrase, and the defenses begin.
rounds: 24
data:
  kind: text
  path: ${FEDRAY_DATA}/banking77/train.csv
  test_path: ${FEDRAY_DATA}/banking77/test.csv
  label: category
  validation_fraction: 0.04
  max_train_rows: 1280
  max_test_rows: 600
model: {kind: hf, name: sentence-transformers/all-MiniLM-L6-v2, max_length: 24, precision: auto}
clients: {count: 20, latency: {kind: lognormal, sigma: 0.5}}
train: {lr: 0.03, batch_size: 16}
exchange: {kind: lora, rank: 4, alpha: 4}
protocol: {kind: fedbuff, concurrency: 8, buffer: 7}
backdoor: {kind: phrase, trigger: the library on mars, target: card_arrival}
attackers:
  - clients: {count: 3}
    schedule: [{rounds: 13-, attack: backdoor}]
evaluate: {every: 4}
sweep:
  variants.attack:
    none: {attackers: []}
    backdoor: {}
  defense:
    mean: []
    multi-krum: [{kind: multi_krum, f: 2, rounds: 13-}]
    median: [{kind: median, rounds: 13-}]
  seed: [0, 1]
