"""Run notebooks, and keep what they found as results.json and as pages."""
