# The median and the Cronus-like filter against an attacker who knows them and sees the honest
# logits, on Adult. Under FedBuff, a client three times as fast as the others fills half a buffer.
extends: papers/logit-poisoning
clients: {latency: {kind: constant, seconds: 30, jitter: 0.1}}
attackers:
  - {clients: {ids: [0]}, knows_defense: true, knowledge: omniscient}
sweep:
  data.kind: null
  variants.attack:
    none: {}
    SMA 100: {attackers.0.schedule: [{attack: {kind: sma, mu: 100}}]}
    tailored: {attackers.0.schedule: [{attack: tailored_logits}]}
    tailored to a class: {attackers.0.schedule: [{attack: {kind: tailored_logits, target: 0}}]}
  defense:
    median: [median]
    cronus: [{kind: cronus, f: 1}]
  variants.protocol:
    sync: {}
    fedbuff: {protocol: {kind: fedbuff, concurrency: 4, buffer: 4}}
    fedbuff, fast:
      protocol: {kind: fedbuff, concurrency: 4, buffer: 4}
      clients.latency: {kind: trace, seconds: [10, 30, 30, 30], jitter: 0.1}
  seed: [3, 4, 5]
