# The Adult example with and without its attack and its defense, over three seeds.
extends: examples/adult
sweep:
  variants.attack:
    none: {attackers: []}
    sign flip: {}
  variants.defense:
    mean: {defense: []}
    multi-krum + clip: {}
  seed: [0, 1, 2]
