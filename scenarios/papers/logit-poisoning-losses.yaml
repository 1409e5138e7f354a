# Which of the settings that Cho et al. leave open decide whether their attacks work? On Adult
# with no defense: the distillation loss, the public share and the direction of SMA.
extends: papers/logit-poisoning
sweep:
  data.kind: null
  defense: null
  variants.attack:
    none: {}
    GMA 100: {attackers.0.schedule: [{attack: {kind: gma, mu: 100}}]}
    GMA 10000: {attackers.0.schedule: [{attack: {kind: gma, mu: 10000}}]}
    SMA 100: {attackers.0.schedule: [{attack: {kind: sma, mu: 100}}]}
    SMA 100 by sign: {attackers.0.schedule: [{attack: {kind: sma, mu: 100, direction: sign}}]}
  exchange.loss: [mae, mse, kl]
  data.public_fraction: [0.1, 0.3]
