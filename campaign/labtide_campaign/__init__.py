"""The vocabulary that every part of Labtide shares: campaigns, spaces, experiments, advice and tables."""
