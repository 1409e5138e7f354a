# Jeong and Kim's comparison with GPT-2 on Banking77, at a size for two cores: offsite tuning with
# its plug-in model, zero-shot (a linear probe) and full fine-tuning. One data owner.
rounds: 3
data:
  kind: text
  path: ${FEDRAY_DATA}/banking77/train.csv
  test_path: ${FEDRAY_DATA}/banking77/test.csv
  label: category
  validation_fraction: 0.04
  max_train_rows: 3080
  max_test_rows: 1000
model: {kind: hf, name: openai-community/gpt2, max_length: 24, precision: auto}
clients: {count: 1}
train:
  optimizer: adamw
  batch_size: 32
  keep_optimizer: true
  decay: {kind: linear, every: step, warmup: 0.1}
evaluate: {keep_best: accuracy}
checkpoint: {seconds: 600}
sweep:
  variants.method:
    full: {train.lr: 3e-4}
    offsite:
      train.lr: 3e-4
      exchange: {kind: offsite, plugin_head: also_leaky, leaky_epochs: 3, leaky_lr: 1e-2}
      evaluate.keep_best: offsite_accuracy
    zero-shot: {model.tune: head, train.lr: 1e-2}
  seed: [0, 1, 2]
