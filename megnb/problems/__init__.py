"""Parameters, shape rules, validation and cost: everything about a call except its values."""
