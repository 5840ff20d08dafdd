"""The scheduler's decisions, without I/O.

A command is a function from the `Lab` to a list of events, and `Lab.apply` folds events into the next state. The time
and the source of ids are arguments. Events record what was decided, so a replay runs no model.
"""
