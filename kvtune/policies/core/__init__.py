"""The policy interface, and the tables and queues that policies are made of."""
