"""What the gateway benchmarks share: a workload, mock upstreams, a client, and the gateways themselves."""
