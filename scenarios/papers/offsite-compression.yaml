# Jeong and Kim's closing question: how does the emulator's compression, with and without
# distillation, decide whether plug-in beats offsite? GPT-2 learns to predict Ubuntu's IRC log.
rounds: 1
data:
  kind: authored_text
  path: ${FEDRAY_DATA}/ubuntu-irc/messages.jsonl.gz
  window: 32
  validation_fraction: 0.05
  public_fraction: 0.002
  max_train_rows: 128
  max_test_rows: 96
  max_validation_rows: 96
model: {kind: hf, name: openai-community/gpt2, precision: auto}
clients: {count: 1, partition: iid}
train: {optimizer: adamw, lr: 3e-4, batch_size: 8, decay: {kind: linear, every: step, warmup: 0.1}}
exchange: {kind: offsite, distil_lr: 3e-4}
sweep:
  exchange.emulator_blocks: [2, 4, 6]
  exchange.distil_epochs: [0, 1]
  seed: [0, 1, 2]
