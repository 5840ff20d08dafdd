"""Who may do what: the `rules`, the `gate` that holds calls to them, and the lab's own `keys`."""
