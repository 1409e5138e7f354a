# Jeong and Kim's comparison with a multilingual encoder on Korean news titles (KLUE YNAT), at a
# size for two cores.
extends: papers/offsite-banking77
data:
  kind: text
  path: ${FEDRAY_DATA}/ynat/train.csv
  test_path: ${FEDRAY_DATA}/ynat/test.csv
  text: title
  label: topic
  validation_fraction: 0.01
  max_train_rows: 1024
model: {kind: hf, name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, max_length: 32}
sweep:
  variants.method:
    full: {train.lr: 3e-4}
    offsite:
      train.lr: 3e-4
      exchange: {kind: offsite, plugin_head: also_leaky, leaky_epochs: 3, leaky_lr: 0.1}
      evaluate.keep_best: offsite_accuracy
    zero-shot: {model.tune: head, train.lr: 0.1}
