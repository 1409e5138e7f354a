# Three attacks, from round 21, against four defenses on digits under FedBuff, over three seeds.
# The cells with no attack are the baselines that the others are compared with.
extends: quickstart
rounds: 60
attackers:
  - name: sleepers
    clients: {fraction: 0.2}
    schedule: [{rounds: 21-, attack: sign_flip}]
evaluate: {every: 2}
sweep:
  variants.attack:
    none: {attackers: []}
    sign flip: {attackers.0.schedule.0.attack: {kind: sign_flip, scale: 10}}
    gaussian: {attackers.0.schedule.0.attack: {kind: gaussian, sigma: 1}}
    label flip: {attackers.0.schedule.0.attack: label_flip}
  defense:
    mean: []
    clip: [{kind: clip, bound: 1.0}]
    median: [median]
    multi-krum: [{kind: multi_krum, f: 7}]
  seed: [0, 1, 2]
