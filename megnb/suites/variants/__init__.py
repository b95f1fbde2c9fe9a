"""For each family, small cases whose `algo` reaches every kernel variant on every card."""
