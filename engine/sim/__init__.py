"""A simulated Mainline DHT for the demo, the tests and the benchmark."""
