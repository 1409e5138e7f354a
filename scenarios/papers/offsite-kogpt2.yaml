# Offsite tuning of KoGPT-2 for 18 Korean classes with the paper's model, head and settings,
# beside its zero-shot and fully tuned baselines. The paper's AIHub corpus may not be shared,
# so MASSIVE's 18 scenarios stand in for it. This study has not been run; it is meant for a GPU.
rounds: 10
data:
  kind: text
  hub: mteb/amazon_massive_scenario
  subset: ko
  text: text
  label: label
  validation_fraction: 0.1
model:
  kind: hf
  name: skt/kogpt2-base-v2
  head: flattened
  max_length: 128
  special_tokens: {bos_token: </s>, eos_token: </s>, unk_token: <unk>, pad_token: <pad>, mask_token: <mask>}
  extra_tokens: 1  # The paper's count of parameters implies 51,201 tokens.
  allow_pickle: false  # Set it to true if the hub has only pickled weights and you trust them.
clients: {count: 1}
train: {optimizer: adamw, lr: 5e-5, decay: {kind: linear, every: step}, batch_size: 8, keep_optimizer: true}
evaluate: {keep_best: accuracy}
exchange: {kind: offsite, plugin_head: also_leaky, leaky_epochs: 10, leaky_lr: 1e-5}
sweep:
  variants.method:
    offsite: {evaluate.keep_best: offsite_accuracy}
    zero-shot: {exchange: deltas, model.tune: head, train.lr: 1e-5}
    full: {exchange: deltas, train.lr: 1e-5}
