"""FedRBN: dual BatchNorm, and the stage that shares its statistics."""
