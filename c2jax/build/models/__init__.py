"""Helpers for particular models: ResNets, data-parallel replicas, hierarchical softmax and tensor trains."""
