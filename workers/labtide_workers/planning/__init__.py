"""From campaigns and their results to the next experiments. `planner.plan` is the way in."""
