from fedray.extend import Attack


class Bright(Attack):
    """Train on inputs x 100, which moves BatchNorm's statistics far and the weights little."""

    kind: str = "bright"

    def poison(self, inputs, labels, view):
        return inputs * 100, labels
