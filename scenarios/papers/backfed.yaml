# BackFed's CIFAR-10 protocol (Dao et al.): ResNet-18 after 2,000 clean rounds, then 300 in which a
# tenth of 100 clients plant a backdoor. It needs a GPU, and has NOT been run in full.
rounds: 300
data: {kind: cifar10, normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2023, 0.1994, 0.2010]}}
model: {kind: resnet18, norm: batch, stem: imagenet}
warm_start: {kind: federated, rounds: 2000}
clients: {count: 100, partition: {kind: dirichlet, alpha: 0.5}}
train: {lr: 0.1, momentum: 0.9, weight_decay: 5e-4, epochs: 2, batch_size: 64, augment: [crop, flip]}
protocol: {kind: sync, per_round: 10}
server: {lr: 0.1, buffers: mean}
backdoor: {kind: patch, target: 2}
attackers:
  - {clients: {fraction: 0.1}, train: {lr: 0.05, epochs: 6}}
evaluate: {every: 10}
sweep:
  # They poison 20 images of each batch of 64.
  variants.attack:
    none: {}
    patch: {attackers.0.schedule: [{attack: {kind: backdoor, share: 0.3125}}]}
    blended:
      backdoor: {kind: blended, target: 2}
      attackers.0.schedule: [{attack: {kind: backdoor, share: 0.3125}}]
    a3fl:
      backdoor: {kind: learned_patch, target: 2}
      attackers.0.schedule: [{attack: {kind: a3fl, share: 0.3125}}]
  defense:
    mean: []
    multi-krum: [{kind: multi_krum, f: 2}]
    median: [median]
    flame: [flame]
    deepsight: [deepsight]
    alignins: [alignins]
    multi-metrics: [multi_metrics]
