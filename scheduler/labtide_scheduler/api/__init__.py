"""The scheduler's servers: gRPC for controllers and clients, and HTTP for the page and the metrics."""
