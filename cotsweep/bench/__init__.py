"""What `cotsweep bench` times: cotsweep, and a plain implementation of the same experiment."""
