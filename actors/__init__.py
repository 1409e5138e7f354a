"""The Ray side: the cluster, the parameter server, the client actors and their driver."""
