# Does Neurotoxin outlast the plain sentence backdoor? The published runs give it six times the
# plain attack's learning rate, so here each runs at both rates. Honest clients learn at the
# published rate, as at the laptop study's lower rate neither backdoor fades within 70 rounds.
extends: papers/weak-dp-lstm-laptop
rounds: 240
train: {lr: 2}
evaluate: {every: 10}
sweep:
  defense: null
  attackers.0.train.lr: [0.05, 0.3]
  seed: [5, 6, 7]
