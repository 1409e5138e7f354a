# Does Neurotoxin outlast the plain sentence backdoor? The published runs give it six times the
# plain attack's learning rate, so here each runs at both rates.
extends: papers/weak-dp-lstm-laptop
rounds: 100
evaluate: {every: 10}
sweep:
  defense: null
  attackers.0.train.lr: [0.05, 0.3]
  seed: [3, 4]
