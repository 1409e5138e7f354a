from fedray.training.algorithm import ClientAlgorithm


class FedAvg(ClientAlgorithm):
    """Plain steps of the optimizer on the client's own rows.

    McMahan et al., "Communication-Efficient Learning of Deep Networks from Decentralized Data".
    """

    kind: str = "fedavg"
