"""The scheduler: a pure core, its journal, and the servers and Ray workers around them."""
