"""Labtide's gRPC services: the `.proto` files, their generated stubs, and what both ends share."""
