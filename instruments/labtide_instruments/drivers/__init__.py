"""The drivers that an instrument file can name. `load_driver` makes them."""
