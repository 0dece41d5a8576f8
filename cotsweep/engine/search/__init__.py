"""Searches: drawing samples, stopping them early, and naming each cell's winner."""
